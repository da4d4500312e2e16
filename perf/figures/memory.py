"""The sections that come from unfrag_peers."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Any

from perf.figures.markdown import bullet, paragraph, table

NAMES = {
    "unfrag": "unfrag",
    "unfrag_lean": "unfrag, `slack=1%`",
    "expandable": "PyTorch expandable",
    "default": "PyTorch default",
    "rmm": "RMM pool",
}
_PEERS = ("expandable", "default", "rmm")
_COUNTED = ("unfrag", "expandable")


@dataclass(frozen=True)
class Trace:
    """Each measure is infinite if the allocator ran out of memory."""

    name: str
    streams: int
    live_bytes: int
    allocators: dict[str, Any]

    @property
    def is_long_job(self) -> bool:
        return self.name.startswith("workload:")

    def count(self, allocator: str, trial: str, key: str) -> float:
        figures = self.allocators[allocator][trial]
        return float(figures[key]) if figures["completed"] else math.inf

    def held(self, allocator: str, trial: str = "roomy") -> float:
        return self._excess(self.count(allocator, trial, "peak_physical_bytes"))

    def smallest_device(self, allocator: str) -> float:
        return float(self.allocators[allocator]["smallest_capacity_bytes"] or math.inf)

    def spare_needed(self, allocator: str) -> float:
        return self._excess(self.smallest_device(allocator))

    def _excess(self, size: float) -> float:
        return 100 * (size / self.live_bytes - 1)


@dataclass(frozen=True)
class Measure:
    title: str
    value: Callable[[Trace, str], float]
    form: str = "{:.1f}%"
    peers: Sequence[str] = _PEERS

    def text(self, value: float) -> str:
        return self.form.format(value) if math.isfinite(value) else "fails"

    def cell(self, trace: Trace, allocator: str) -> str:
        return self.text(self.value(trace, allocator))

    def over(
        self, traces: Iterable[Trace], allocator: str, combine: Callable[[list[float]], float]
    ) -> str:
        values = [self.value(trace, allocator) for trace in traces]
        return self.text(combine(values)) if values else "no trace"


def _counter(title: str, trial: str, key: str, form: str = "{:,.0f}") -> Measure:
    return Measure(title, lambda trace, name: trace.count(name, trial, key), form, ["expandable"])


_HELD = Measure("Memory held", Trace.held)
_HELD_AHEAD = Measure("Held, host ahead", lambda t, name: t.held(name, "lagging"))
_SPARE = Measure("Spare capacity needed", Trace.spare_needed)
_TIGHT_MS = _counter("Driver ms, tight", "tight", "modelled_driver_ms")
_HOST_WAITS = _counter("Host waits, tight", "tight", "host_waits")
_STREAM_WAITS = _counter("Stream waits, tight", "tight", "stream_waits")
_PAIRED = (_HELD, _HELD_AHEAD, _TIGHT_MS, _HOST_WAITS, _STREAM_WAITS)


def read_traces(peers: dict[str, Any]) -> list[Trace]:
    """Those on one stream come first."""
    traces = [
        Trace(one["name"], one["streams"], one["peak_live_bytes"], one["allocators"])
        for one in peers["traces"]
    ]
    return sorted(traces, key=lambda trace: trace.streams > 1)


def sections(traces: list[Trace]) -> dict[str, str]:
    spare = [[trace.name, *(_SPARE.cell(trace, name) for name in NAMES)] for trace in traces]
    pairs = [
        [trace.name, *("/".join(one.cell(trace, name) for name in _COUNTED) for one in _PAIRED)]
        for trace in traces
    ]
    return {
        "spare": table(["Trace", *NAMES.values()], spare),
        "held": table(["Trace", *(measure.title for measure in _PAIRED)], pairs),
    }


def _smallest_devices(jobs: list[Trace]) -> str:
    def cell(job: Trace, allocator: str) -> str:
        size = job.smallest_device(allocator)
        if not math.isfinite(size):
            return "fails"
        return f"{size / 2**30:.2f} GiB (+{_SPARE.cell(job, allocator)})"

    names = (*_COUNTED, "default")
    return table(
        ["Smallest simulated device that finishes", "Peak live", *(NAMES[name] for name in names)],
        [
            [
                f"`{job.name}`",
                f"{job.live_bytes / 2**30:.2f} GiB",
                *(cell(job, name) for name in names),
            ]
            for job in jobs
        ],
    )


def _totals(traces: list[Trace]) -> str:
    recorded = [trace for trace in traces if not trace.is_long_job]
    single = [trace for trace in traces if trace.streams == 1]
    several = [trace for trace in traces if trace.streams > 1]
    # A run that stopped early has no cost to add up.
    finished = [t for t in traces if all(t.allocators[n]["tight"]["completed"] for n in _COUNTED)]
    lines: list[tuple[str, Measure, list[Trace], Callable[[list[float]], float]]] = [
        ("Memory held beyond live bytes with room, one stream, mean", _HELD, single, mean),
        ("The same on several streams, mean", _HELD, several, mean),
        (f"Host waits in {len(finished)} runs with 3% to spare", _HOST_WAITS, finished, sum),
        ("Modelled driver time in those, ms", _TIGHT_MS, finished, sum),
    ]
    inputs = f"{len(traces) - len(recorded)} long jobs and {len(recorded)} recorded traces"
    return table(
        [f"{inputs}, simulated", *(NAMES[name] for name in _COUNTED)],
        [
            [title, *(measure.over(some, name, combine) for name in _COUNTED)]
            for title, measure, some, combine in lines
        ],
    )


def headline(traces: list[Trace]) -> str:
    jobs = [trace for trace in traces if trace.is_long_job]
    if not jobs:
        return _totals(traces)
    caveat = paragraph(
        "These jobs are seeded models of common programs. The sizes count the allocator alone, "
        "with work that ends at once: a real device also holds the CUDA context, and what NCCL "
        "and other libraries allocate for themselves."
    )
    return "\n\n".join([_smallest_devices(jobs), caveat, _totals(traces)])


def losses(traces: list[Trace]) -> list[str]:
    """Every cell of the tables in which a peer beats unfrag's default options."""
    found = []
    for measure in (_SPARE, *_PAIRED):
        for peer in measure.peers:
            lost = [
                trace.name
                for trace in traces
                if measure.value(trace, peer) < measure.value(trace, "unfrag")
                and measure.cell(trace, peer) != measure.cell(trace, "unfrag")
            ]
            if lost:
                found.append(bullet(f"{measure.title}, to {NAMES[peer]}: {', '.join(lost)}."))
    return found
