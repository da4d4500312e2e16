"""Compares the time that unfrag and CuPy's own pool take to allocate and free from Python.

Both run in one process, and take turns in every round. A ratio is the median over the rounds of
unfrag's time over CuPy's.
"""

import argparse
import contextlib
import importlib
import os
import random
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import unfrag
from unfrag import _native

CALLS = 5000
LIVE_BLOCKS = 64

Allocate = Callable[[int], Any]


@dataclass
class Case:
    name: str
    ours: Callable[[], None]
    theirs: Callable[[], None]
    setting: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext


def one_size(allocate: Allocate) -> None:
    for _ in range(CALLS):
        allocate(4096)


_random = random.Random(0)
_SCRIPT = [(_random.randrange(LIVE_BLOCKS), int(2 ** _random.uniform(6, 24))) for _ in range(CALLS)]


def mixed_sizes(allocate: Allocate) -> None:
    """From 64 bytes to 16 MiB. Each block replaces one of the live ones, picked at random."""
    live = [None] * LIVE_BLOCKS
    for slot, size in _SCRIPT:
        live[slot] = allocate(size)


@contextlib.contextmanager
def busy_thread() -> Iterator[None]:
    stopping: list[bool] = []

    def spin() -> None:
        while not stopping:
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    yield
    stopping.append(True)
    thread.join()


def list_cases(cupy: Any, *, kernels: bool) -> list[Case]:
    ours, theirs = cupy.get_default_memory_pool(), cupy.cuda.MemoryPool()
    private = unfrag.Allocator(device=cupy.cuda.runtime.getDevice())
    private.attach_stream(None)
    stream = cupy.cuda.Stream()

    def on_pools(name: str, work: Callable[[Allocate], None], **more: Any) -> Case:
        return Case(name, lambda: work(ours.malloc), lambda: work(theirs.malloc), **more)

    def on_arrays(name: str, work: Callable[[Allocate], None], make: Allocate) -> Case:
        def run(pool: Any) -> None:
            cupy.cuda.set_allocator(pool.malloc)
            work(make)

        return Case(name, lambda: run(ours), lambda: run(theirs))

    def on_api(name: str, work: Callable[[Allocate], None], allocate: Allocate) -> Case:
        # Both sides pay for one Python function around the call.
        return Case(name, lambda: work(allocate), lambda: work(lambda size: theirs.malloc(size)))

    @contextlib.contextmanager
    def limit() -> Iterator[None]:
        for pool in (ours, theirs):
            pool.set_limit(1 << 30)
        yield
        for pool in (ours, theirs):
            pool.set_limit(0)

    def empty(size: int) -> Any:
        return cupy.empty(size, cupy.uint8)

    cases = [
        on_pools("`pool.malloc`, one size", one_size),
        on_pools("`pool.malloc`, mixed sizes", mixed_sizes),
        on_pools("The same, under a limit", mixed_sizes, setting=limit),
        on_pools("The same, beside a busy thread", mixed_sizes, setting=busy_thread),
        on_arrays("`cupy.empty`, one size", one_size, empty),
        on_arrays("`cupy.empty`, mixed sizes", mixed_sizes, empty),
        on_api("`allocate` and `free`", one_size, lambda size: private.allocate(size).free()),
        on_api("`allocate`, mixed sizes", mixed_sizes, lambda size: private.allocate(size)),
        on_api("`allocate`, other stream", one_size, lambda size: private.allocate(size, stream)),
    ]
    if kernels:
        operand = cupy.ones(1024, cupy.float32)
        cases.append(on_arrays("A small kernel", one_size, lambda _: operand + operand))
    return cases


def measure(case: Case, rounds: int, wait: Callable[[], object]) -> tuple[float, float, float]:
    """Nanoseconds for each call on either side, and their ratio."""
    sides = [case.ours, case.theirs]
    times: list[list[float]] = [[], []]
    with case.setting():
        for side in sides * 3:  # Until both caches have grown.
            side()
        for turn in range(rounds):
            for index in (turn % 2, 1 - turn % 2):
                wait()
                start = time.thread_time()
                sides[index]()
                times[index].append((time.thread_time() - start) / CALLS * 1e9)
    ratio = statistics.median(ours / theirs for ours, theirs in zip(*times, strict=True))
    return statistics.median(times[0]), statistics.median(times[1]), ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="0", help="a GPU's number, or sim")
    parser.add_argument("--rounds", type=int, default=41)
    arguments = parser.parse_args()
    simulated = arguments.device == "sim"
    if not (simulated or arguments.device.isdigit()) or arguments.rounds < 1:
        parser.error("--device is sim or a number, and --rounds is at least 1")
    if simulated:
        os.environ["UNFRAG_DRIVER"] = str(_native.library_path().with_name("libunfrag_sim.so"))
        os.environ["UNFRAG_SIM"] = "lag=none"
        importlib.import_module("simulated_runtime")
    cupy = importlib.import_module("cupy")
    if not importlib.import_module("unfrag.cupy").install():
        parser.error("UNFRAG is off")

    with cupy.cuda.Device(0 if simulated else int(arguments.device)) as device:
        where = "the simulator" if simulated else f"GPU {device.id}"
        print(f"CuPy {cupy.__version__} on {where}: processor time to allocate and free\n")
        print("| | unfrag, ns | CuPy's pool, ns | Ratio |\n|---|--:|--:|--:|")
        for case in list_cases(cupy, kernels=not simulated):
            ours, theirs, ratio = measure(case, arguments.rounds, device.synchronize)
            print(f"| {case.name} | {ours:.0f} | {theirs:.0f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
