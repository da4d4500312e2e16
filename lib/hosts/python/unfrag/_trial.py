"""Tries unfrag under a framework, in a process of its own, where a crash harms nobody.

The trial runs on a GPU if there is one, and otherwise on the simulator, where that can stand in.
"""

import ctypes
import dataclasses
import importlib
import json
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

from unfrag import _native
from unfrag._allocator import allocator
from unfrag._errors import Error

_PATIENCE_SECONDS = 900  # It may have to compile the adapter.
_SIMULATOR = "libunfrag_sim_runtime.so"
_SIMULATED_CUDA = "13."
# With these, the trial would write over the user's trace, or start before it is ready.
_NOT_INHERITED = ("UNFRAG", "UNFRAG_ENABLE", "UNFRAG_INHERITED", "UNFRAG_TRACE")


@dataclasses.dataclass
class Outcome:
    version: str | None = None
    adapter: str | None = None
    ran_on: str | None = None  # None if unfrag could only be installed, for want of a GPU.
    problem: str | None = None


def run(framework: str, device: str = "0", adapter: Path | None = None) -> Outcome:
    """`device` is a GPU's number, or "sim"."""
    environment = {name: text for name, text in os.environ.items() if name not in _NOT_INHERITED}
    # It imports what this process would, and nothing else from the current folder.
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    environment["PYTHONSAFEPATH"] = "1"
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__, framework, device, str(adapter or "")],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Outcome(problem=f"a trial did not end within {_PATIENCE_SECONDS} seconds")
    if done.returncode == 0:
        return Outcome(**json.loads(done.stdout))
    ending = signal.strsignal(-done.returncode) if done.returncode < 0 else "an error"
    return Outcome(problem=f"a trial ended with {ending}\n{done.stderr[-2000:]}".strip())


def _has_gpu() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def _simulated() -> bool:
    return hasattr(ctypes.CDLL(None), "unfrag_sim_report")


def _restart_on_the_simulator() -> None:
    """Returns only if the package was built without it."""
    folder = _native.library_path().parent
    if (folder / _SIMULATOR).exists():
        # By name, since LD_PRELOAD cannot hold a path with a space in it.
        for variable, first in (("LD_PRELOAD", _SIMULATOR), ("LD_LIBRARY_PATH", str(folder))):
            os.environ[variable] = ":".join(filter(None, [first, os.environ.get(variable)]))
        os.execv(sys.executable, sys.orig_argv)


def _try_torch(outcome: Outcome, device: int | None, adapter: str) -> None:
    import torch

    from unfrag.torch import _adapter, _build, _self_check, install

    outcome.adapter = adapter or str(_build.adapter_library())
    _adapter.load(Path(outcome.adapter))
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        if not install():
            raise Error(warned[-1].message)  # It stepped aside, and said why.
    if device is not None and (torch.version.cuda.startswith(_SIMULATED_CUDA) or not _simulated()):
        outcome.ran_on = "the simulator" if _simulated() else f"GPU {device}"
        _self_check.run(device)


def _try_cupy(outcome: Outcome, device: int | None) -> None:
    import cupy

    from unfrag.cupy import install

    install()
    if device is not None and not _simulated():  # Its own CUDA runtime cannot reach the simulator.
        outcome.ran_on = f"GPU {device}"
        with cupy.cuda.Device(device):
            array = cupy.empty(1 << 20)
        if allocator(device).stats()["live_bytes"] < array.nbytes:
            raise Error("a new array did not come from unfrag")


def _main(framework: str, wanted: str, adapter: str) -> None:
    device: int | None = 0 if wanted == "sim" else int(wanted)
    if not _simulated() and (wanted == "sim" or not _has_gpu()):
        _restart_on_the_simulator()
        device = None

    outcome = Outcome()
    with open(os.dup(1), "w") as answer:
        os.dup2(2, 1)  # Whatever the framework prints is no part of the answer.
        try:
            outcome.version = str(importlib.import_module(framework).__version__)
            if framework == "torch":
                _try_torch(outcome, device, adapter)
            else:
                _try_cupy(outcome, device)
        except Exception as error:
            stage = "" if outcome.version else "it cannot be imported: "
            kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
            outcome.problem = f"{stage}{kind}{error}"
        json.dump(dataclasses.asdict(outcome), answer)


if __name__ == "__main__":
    _main(*sys.argv[1:])
