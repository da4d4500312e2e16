"""A fresh process for each trial, without the cost of importing PyTorch each time."""

import faulthandler
import importlib
import math
import multiprocessing
import os
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any
from unittest import mock

from perf.training.results import ASYNC, DEFAULT, EXPANDABLE, UNFRAG

_PATIENCE_SECONDS = 90


@dataclass(frozen=True)
class Allocator:
    backend: str  # As torch.cuda.get_allocator_backend() names it.
    configuration: str = ""  # For PYTORCH_CUDA_ALLOC_CONF.


ALLOCATORS = {
    DEFAULT: Allocator("native"),
    UNFRAG: Allocator("unfrag"),
    EXPANDABLE: Allocator("native", "expandable_segments:True"),
    ASYNC: Allocator("cudaMallocAsync", "backend:cudaMallocAsync"),
}


@dataclass(frozen=True)
class Terms:
    """What a trial runs under."""

    device_bytes: int  # The models are scaled to a device of this size.
    steps: int
    seed: int
    room_bytes: int | None = None  # A ballast takes the rest of the device.
    most_seconds: float = math.inf  # No step starts after the steps have taken this long,
    host_bytes: int = 0  # or while the host has less than this available.


def expect_progress() -> None:
    """Ends this process, and shows where it hung, unless this is called again soon."""
    faulthandler.dump_traceback_later(_PATIENCE_SECONDS, exit=True)


def _load(allocator: Allocator) -> None:
    for variable in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        os.environ.pop(variable, None)
    if allocator.configuration:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = allocator.configuration
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # Repeatable products need it.
    torch = importlib.import_module("torch")
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    # Some imports ask whether there is a GPU. That would start the driver, which spoils forks.
    with mock.patch.object(torch._C, "_cuda_getDeviceCount", lambda: 1):
        importlib.import_module("perf.training.trial")
    if allocator.backend == "unfrag":
        importlib.import_module("unfrag.torch").install()


def _call(function: str, arguments: tuple[object, ...]) -> object:
    expect_progress()
    return getattr(importlib.import_module("perf.training.trial"), function)(*arguments)


def _call_in_fork(function: str, arguments: tuple[object, ...]) -> object:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(_call, function, arguments).result()


class Contender:
    """A process that holds PyTorch with one allocator chosen, and never starts CUDA itself.

    Each allocator needs its own, since PyTorch picks the backend as it is loaded.
    """

    def __init__(self, allocator: Allocator) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.loading: Future[None] = self._process.submit(_load, allocator)

    def call(self, function: str, *arguments: object) -> Any:
        """Runs a function of trial.py in a fork. Raises what it raises, and if it dies or hangs."""
        self.loading.result()
        return self._process.submit(_call_in_fork, function, arguments).result()
