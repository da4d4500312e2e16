"""The sections that come from unfrag_peers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from perf.figures import chart
from perf.figures.markdown import bullet, table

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

    def spreads(self, traces: Sequence[Trace]) -> Iterator[str]:
        """The median and the range, for unfrag and for its main rival."""
        for allocator in _COUNTED:
            values = sorted(self.value(trace, allocator) for trace in traces)
            if not values:
                yield "no job"
                continue
            middle, least, most = map(self.text, (median(values), values[0], values[-1]))
            yield f"{middle} ({least} to {most})"


def _counter(title: str, trial: str, key: str, form: str = "{:,.0f}") -> Measure:
    return Measure(title, lambda trace, name: trace.count(name, trial, key), form, ["expandable"])


_HELD = Measure("Memory held", Trace.held)
_HELD_AHEAD = Measure("Held, host ahead", lambda t, name: t.held(name, "lagging"))
_SPARE = Measure("Spare capacity needed", Trace.spare_needed)
_ROOMY_MS = _counter("Driver ms", "lagging", "modelled_driver_ms")
_TIGHT_MS = _counter("Driver ms, tight", "tight", "modelled_driver_ms")
_HOST_WAITS = _counter("Host waits, tight", "tight", "host_waits")
_STREAM_WAITS = _counter("Stream waits, tight", "tight", "stream_waits")
_PAIRED = (_HELD, _HELD_AHEAD, _ROOMY_MS, _TIGHT_MS, _HOST_WAITS, _STREAM_WAITS)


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


def draw(traces: list[Trace]) -> str:
    names = (*_COUNTED, "default")
    groups = [
        chart.Group(
            trace.name,
            "one stream" if trace.streams == 1 else f"{trace.streams} streams",
            [{NAMES[name]: chart.Bar(trace.held(name), _HELD.cell(trace, name)) for name in names}],
        )
        for trace in traces
    ]
    return chart.draw(
        "Traces and long jobs on a simulated GPU, with room (less is better)",
        [NAMES[name] for name in names],
        [chart.Panel("Peak memory held beyond the peak live bytes")],
        groups,
    )


def headline(traces: list[Trace]) -> str:
    """Ranges and counts of jobs. In a sum or a mean, one job could supply most of the figure."""
    single = [trace for trace in traces if trace.streams == 1]
    several = [trace for trace in traces if trace.streams > 1]
    tight = [t for t in traces if all(t.allocators[n]["tight"]["completed"] for n in _COUNTED)]

    def count(holds: Callable[[Trace, str], bool]) -> list[str]:
        return [
            f"{sum(holds(trace, name) for trace in tight)} of {len(tight)}" for name in _COUNTED
        ]

    def is_quicker(trace: Trace, name: str) -> bool:
        return _TIGHT_MS.value(trace, name) < max(_TIGHT_MS.value(trace, one) for one in _COUNTED)

    return table(
        [f"{len(traces)} jobs on the simulator: median (range)", *(NAMES[n] for n in _COUNTED)],
        [
            ["Spare memory needed to finish", *_SPARE.spreads(traces)],
            ["Held beyond the live bytes with room, one stream", *_HELD.spreads(single)],
            ["The same on several streams", *_HELD.spreads(several)],
            [
                "With 3% to spare, jobs in which the host waits",
                *count(lambda trace, name: _HOST_WAITS.value(trace, name) > 0),
            ],
            ["Jobs with the lower modelled driver time there", *count(is_quicker)],
        ],
    )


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
