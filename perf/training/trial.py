"""Runs a workload, in a process that has yet to start CUDA."""

import os
import random
import time

import torch
import transformers
from perf.training import device, overflow, workloads
from perf.training.results import FINISHED, OUT_OF_MEMORY, Trial

import unfrag.torch


def describe() -> tuple[str, bool, dict[str, str]]:
    """The device's name, whether it is simulated, and the versions of the libraries."""
    versions = {
        "PyTorch": str(torch.__version__),
        "CUDA": str(torch.version.cuda),
        "transformers": str(transformers.__version__),
    }
    return torch.cuda.get_device_name(), device.is_simulated(), versions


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


def _take_steps(trial: Trial, steps: int, seed: int) -> None:
    shapes = random.Random(seed)
    step = getattr(workloads, trial.workload)()
    for _ in range(steps):
        torch.cuda.synchronize()
        start = time.perf_counter()
        loss = step(shapes)
        torch.cuda.synchronize()
        trial.step_seconds.append(time.perf_counter() - start)
        _measure_memory(trial)
        if not device.is_simulated():
            trial.losses.append(repr(loss.item()))


def _ran_out(error: RuntimeError) -> bool:
    """CUDA and its libraries have their own words for it, where they allocate for themselves."""
    signs = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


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


def run(trial: Trial, backend: str, room: int | None, steps: int, seed: int) -> Trial:
    """With `room`, a ballast leaves only that much of the device free."""
    configure(trial.options)
    if (found := torch.cuda.get_allocator_backend()) != backend:
        raise RuntimeError(f"PyTorch's allocator is {found}, not {backend}")
    _make_repeatable(seed)
    torch.backends.cudnn.enabled = not device.is_simulated()
    if room is not None:
        device.leave_only(room)
    trial.room_bytes = device.free_bytes()
    try:
        _take_steps(trial, steps, seed)
        trial.outcome = FINISHED
    except RuntimeError as error:
        if not _ran_out(error):
            raise
        trial.outcome, trial.detail = OUT_OF_MEMORY, str(error)
    if backend == "unfrag":
        trial.overflowed_bytes = overflow.overflowed_bytes()
    if device.is_simulated():
        device.check_simulator()
    return trial
