"""Runs a workload, in a process that has yet to start CUDA."""

import contextlib
import os
import random
import time

import torch
import transformers
from perf.training import device, host, overflow, workloads
from perf.training.contender import Terms, expect_progress
from perf.training.results import (
    CHECKPOINTING,
    FINISHED,
    LIBRARY_FAILED,
    OUT_OF_MEMORY,
    SAVE_ON_CPU,
    STOPPED,
    Trial,
)

import unfrag.torch


def describe() -> tuple[str, bool, int, dict[str, str]]:
    """The device's name, whether it is simulated, its free bytes, and the libraries' versions."""
    versions = {
        "PyTorch": str(torch.__version__),
        "CUDA": str(torch.version.cuda),
        "transformers": str(transformers.__version__),
    }
    return torch.cuda.get_device_name(), device.is_simulated(), device.free_bytes(), versions


def _make_repeatable(seed: int) -> None:
    torch.set_num_threads(1)  # Or autograd's threads, one a GPU, race to remake the forked pool.
    torch.manual_seed(seed)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # It would add a kernel to each.


def _measure_memory(trial: Trial) -> None:
    """Asks the driver between steps, since asking during one would slow it."""
    stats = torch.cuda.memory_stats()
    torch.cuda.reset_peak_memory_stats()
    taken = trial.room_bytes - device.free_bytes()
    given_back = stats["reserved_bytes.all.peak"] - stats["reserved_bytes.all.current"]
    trial.peak_bytes = max(trial.peak_bytes, taken + given_back)
    trial.peak_live_bytes = max(trial.peak_live_bytes, stats["requested_bytes.all.peak"])
    trial.library_bytes = max(trial.library_bytes, taken - stats["reserved_bytes.all.current"])


def _reason_to_stop(trial: Trial, terms: Terms) -> str:
    if sum(trial.step_seconds) > terms.most_seconds:
        return f"it had taken more than {terms.most_seconds:.0f} s"
    if terms.host_bytes and host.available_bytes() < terms.host_bytes:
        return f"the host had less than {terms.host_bytes / 2**30:.0f} GiB available"
    return ""


def _take_steps(trial: Trial, terms: Terms) -> None:
    checkpointing = trial.technique == CHECKPOINTING
    job = workloads.Job(terms.device_bytes, terms.steps, random.Random(terms.seed), checkpointing)
    start = time.perf_counter()
    step = getattr(workloads, trial.workload)(job)
    torch.cuda.synchronize()
    trial.set_up_seconds = round(time.perf_counter() - start, 6)
    for _ in range(terms.steps):
        if reason := _reason_to_stop(trial, terms):
            trial.outcome, trial.detail = STOPPED, reason
            return
        expect_progress()
        start = time.perf_counter()
        loss = step()
        torch.cuda.synchronize()
        trial.step_seconds.append(round(time.perf_counter() - start, 6))
        _measure_memory(trial)
        # Neither the simulator nor a fake process group computes a loss.
        if not device.is_simulated() and not torch.distributed.is_initialized():
            trial.losses.append(repr(loss.item()))
    trial.outcome = FINISHED


def _shortage(error: RuntimeError, trial: Trial) -> str | None:
    """The outcome, if the error comes from a lack of memory."""
    # PyTorch says the latter when no convolution of cuDNN's could get its workspace.
    if isinstance(error, torch.OutOfMemoryError) or "unable to find an engine" in str(error):
        return OUT_OF_MEMORY
    signs = ("out of memory", "CUBLAS_STATUS", "CUDNN_STATUS")
    if trial.share is not None and any(sign in str(error) for sign in signs):
        return LIBRARY_FAILED
    return None


def configure(options: str) -> None:
    """Gives unfrag its options, or raises if it does not know them."""
    if options:
        os.environ["UNFRAG"] = options
        unfrag.torch.install()


def why_no_overflow(options: str) -> str:
    """Empty if this machine has the host chunks, and the memory, that the options ask for."""
    configure(options)
    try:
        unfrag.allocator(0)
    except unfrag.Error as refusal:
        return str(refusal)
    return ""


def check_overflowed(operation: str, options: str) -> str:
    configure(options)
    verdict = overflow.check(operation)
    if device.is_simulated():
        device.check_simulator()
    return verdict


def run(trial: Trial, backend: str, terms: Terms) -> Trial:
    configure(trial.options)
    if (found := torch.cuda.get_allocator_backend()) != backend:
        raise RuntimeError(f"PyTorch's allocator is {found}, not {backend}")
    _make_repeatable(terms.seed)
    torch.backends.cudnn.enabled = not device.is_simulated()
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would plan anew for every length.
    if terms.room_bytes is not None:
        device.leave_only(terms.room_bytes)
    trial.room_bytes = device.free_bytes()
    technique: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    if trial.technique == SAVE_ON_CPU:
        technique = torch.autograd.graph.save_on_cpu(pin_memory=True)
    try:
        with technique:
            _take_steps(trial, terms)
    except RuntimeError as error:
        if (outcome := _shortage(error, trial)) is None:
            raise
        trial.outcome, trial.detail = outcome, str(error)
    if backend == "unfrag":
        stats = unfrag.allocator(0).stats()
        trial.spilled_bytes = stats["spilled_bytes"]
        trial.overflowed_bytes = stats["overflowed_bytes"]
    if device.is_simulated():
        device.check_simulator()
    return trial
