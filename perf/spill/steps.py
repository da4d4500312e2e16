"""Runs a workload on a simulated device, and says what each step moved."""

import ctypes
import dataclasses
import multiprocessing
import random
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch
from perf.training import workloads

import unfrag.torch


@dataclasses.dataclass(frozen=True)
class Step:
    base_bytes: int  # Allocated between steps.
    peak_bytes: int
    moved: unfrag.torch.SpillStats
    overflowed_bytes: int
    remapped_bytes: int
    host_waits: int


def measure(workload: str, sized_for: int, steps: int, device_bytes: int) -> list[Step]:
    """The model suits a device of `sized_for` bytes, and gets one of `device_bytes`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(_measure_here, workload, sized_for, steps, device_bytes).result()


def _measure_here(workload: str, sized_for: int, steps: int, device_bytes: int) -> list[Step]:
    simulator = ctypes.CDLL(None)
    simulator.unfrag_sim_configure.restype = simulator.unfrag_sim_report.restype = ctypes.c_char_p
    if error := simulator.unfrag_sim_configure(f"capacity={device_bytes >> 21 << 21}".encode()):
        raise ValueError(error)
    warnings.filterwarnings("ignore", "unfrag: ")
    unfrag.torch.install(overflow="on")
    job = workloads.Job(sized_for, steps, random.Random(0), checkpointing=False)
    train = getattr(workloads, workload)(job)
    results = [_measure_step(train) for _ in range(steps)]
    if breach := simulator.unfrag_sim_report(ctypes.c_uint64(0)):
        raise RuntimeError(breach)
    return results


def _measure_step(train: workloads.Step) -> Step:
    torch.cuda.reset_peak_memory_stats()
    before = _totals()
    train().item()
    added = (now - then for now, then in zip(_totals(), before, strict=True))
    *moved, overflowed, remapped, waits = added
    base, peak = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    return Step(base, peak, unfrag.torch.SpillStats(*moved), overflowed, remapped, waits)


def _totals() -> tuple[int, ...]:
    stats = unfrag.allocator().stats()
    moved = dataclasses.astuple(unfrag.torch.spill_stats())
    return *moved, stats["overflowed_bytes"], stats["remapped_bytes"], stats["host_waits"]
