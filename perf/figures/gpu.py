"""The tables and the chart that come from GPUs, out of the files in perf/results."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from perf.figures import chart, markdown, trials
from perf.training.results import (
    ASYNC,
    DEFAULT,
    EXPANDABLE,
    FINISHED,
    LIBRARY_FAILED,
    SKIPPED,
    UNFRAG,
    Comparison,
    Trial,
)

_NAMES = {
    UNFRAG: "unfrag",
    EXPANDABLE: "PyTorch expandable",
    DEFAULT: "PyTorch default",
    ASYNC: "`cudaMallocAsync`",
}
_MAIN = (UNFRAG, EXPANDABLE, DEFAULT)
# Each is a job, and whether its device is nearly full.
_HEADLINE = (
    ("generation", False),
    ("generation", True),
    ("fsdp", True),
    ("lora", False),
    ("lora", True),
    ("flush", True),
)
_CHARTED = ("generation", "fsdp", "lora", "llama", "flush")


def card(comparison: Comparison) -> str:
    """Such as H100."""
    model = re.search(r"\b[A-Z]{1,2}\d+[A-Z]?\b", comparison.device)
    return model[0] if model else comparison.device.removeprefix("NVIDIA ")


@dataclass(frozen=True)
class Row:
    """The allocators' trials of one job on one size of device, in one sitting."""

    comparison: Comparison
    workload: str
    share: float | None
    trials: dict[str, Trial]

    @property
    def title(self) -> str:
        return self.comparison.titles[self.workload]

    @property
    def options(self) -> str:
        return self.trials[UNFRAG].options if UNFRAG in self.trials else ""

    @property
    def live_bytes(self) -> int:
        alike = (trial for trial in self.comparison.trials if trial.workload == self.workload)
        return max(trial.peak_live_bytes for trial in alike)

    @property
    def spare(self) -> str:
        return "plenty" if self.share is None else f"{round(100 * self.share - 100, 2):g}%"

    def finished(self, allocator: str) -> bool:
        return allocator in self.trials and self.trials[allocator].outcome == FINISHED

    def seconds(self, allocator: str) -> float:
        return sum(self.comparison.seconds(self.trials[allocator]))

    def cell(self, allocator: str) -> str:
        if allocator not in self.trials:
            return ""
        trial = self.trials[allocator]
        if trial.outcome != FINISHED:
            return trial.outcome
        text = f"{self.seconds(allocator):.2f} s, {trials.gib(trial.peak_bytes)} GiB"
        if trial.losses_equal is False:
            text += ", losses differ"
        return f"{text} (`{trial.options}`)" if trial.options else text


def _rows(comparison: Comparison) -> Iterator[Row]:
    """One for each trial of unfrag's, beside its rivals. A lone trial counts only if it failed."""
    cases: dict[tuple[str, float | None], list[Trial]] = {}
    for trial in comparison.trials:
        if not trial.is_short and trial.outcome != SKIPPED:
            cases.setdefault((trial.workload, trial.share), []).append(trial)
    for (workload, share), case in cases.items():
        rivals = {trial.allocator: trial for trial in case if trial.allocator != UNFRAG}
        ours = [{UNFRAG: trial} for trial in case if trial.allocator == UNFRAG]
        for row in (Row(comparison, workload, share, one | rivals) for one in ours or [{}]):
            if len(row.trials) > 1 or not all(map(row.finished, row.trials)):
                yield row


def _newest(rows: Iterable[Row], workload: str, full: bool) -> Row | None:
    """With default options. Of one day's, the largest job, and then the largest device."""
    fitting = (
        row
        for row in rows
        if (row.workload, row.share is not None, row.options) == (workload, full, "")
        and {UNFRAG, EXPANDABLE} <= row.trials.keys()
    )
    return max(
        fitting, key=lambda row: (row.comparison.date, row.live_bytes, row.share or 0), default=None
    )


def _record_near_the_limit(comparisons: Sequence[Comparison]) -> str:
    def record(allocator: str) -> str:
        outcomes = [
            trial.outcome
            for comparison in comparisons
            for trial in comparison.trials
            if trial.allocator == allocator
            and trial.share is not None
            and not (trial.is_short or trial.options or trial.outcome == SKIPPED)
        ]
        return f"{outcomes.count(FINISHED)} of {len(outcomes)}"

    return (
        f"On a nearly full device, unfrag with default options finished {record(UNFRAG)} trials, "
        f"expandable segments {record(EXPANDABLE)}, and the default allocator {record(DEFAULT)}."
    )


def _spilling(comparisons: Sequence[Comparison]) -> str:
    for comparison in sorted(comparisons, key=lambda one: one.date, reverse=True):
        costs = [
            f"{added:+.0%} on {trials.device(trial.share)}"
            for trial in comparison.trials
            if (trial.workload, trial.technique, trial.outcome) == ("lora", "", FINISHED)
            and trial.spilled_bytes
            and (added := trials.added_times(comparison, trial)[0]) is not None
        ]
        if costs:
            return f"With spilling, the LoRA job's time was {', '.join(costs)} of its peak."
    return "unfrag's spilling has not run on a GPU."


def _headline(comparisons: Sequence[Comparison], rows: Sequence[Row]) -> str:
    chosen = [row for case in _HEADLINE if (row := _newest(rows, *case))]
    table = markdown.table(
        ["Job", "Spare memory", *(_NAMES[name] for name in _MAIN)],
        (
            [f"{row.title}, {card(row.comparison)}", row.spare]
            + [row.cell(name) or "not run" for name in _MAIN]
            for row in chosen
        ),
    )
    commits = " or ".join(dict.fromkeys(row.comparison.commit for row in chosen))
    sentences = [
        f"Each figure is one run, at commit {commits}.",
        _record_near_the_limit(comparisons),
        _spilling(comparisons),
        "[gpu.md](docs/gpu.md) has the method and the other jobs.",
    ]
    if LIBRARY_FAILED in table:
        sentences.insert(1, '"Library failed" means that the cache left cuBLAS too little memory.')
    text = " ".join(sentences)
    picture = "![Peak memory and time of real jobs on a GPU](docs/gpu.svg)"
    return "\n\n".join([table, markdown.paragraph(text), picture])


def _sitting(comparisons: Sequence[Comparison]) -> str:
    """For runs that share a card, a commit and a method."""
    rows = sorted(
        (row for comparison in comparisons for row in _rows(comparison)),
        key=lambda row: (row.title, row.share is not None, -(row.share or 0), row.options),
    )
    table = markdown.table(
        ["Job", "Live GiB", "Spare memory", *_NAMES.values()],
        (
            [row.title, trials.gib(row.live_bytes), row.spare, *map(row.cell, _NAMES)]
            for row in rows
        ),
    )
    verdicts = [trial.losses_equal for one in comparisons for trial in one.trials]
    findings = [
        trials.overflow_check(*check)
        for one in comparisons
        for check in one.overflow_checks.items()
    ]
    if compared := len(verdicts) - verdicts.count(None):
        findings.append(f"- Losses were equal in {verdicts.count(True)} of {compared} trials.")
    first = comparisons[0]
    parts = [f"### {card(first)} at {first.commit}", trials.setting(first), table if rows else ""]
    return "\n\n".join(filter(None, [*parts, trials.shortage(comparisons), "\n".join(findings)]))


def _chart(rows: Sequence[Row]) -> str:
    def group(row: Row) -> chart.Group:
        held, time = {}, {}
        for name in filter(row.finished, _MAIN):
            size, seconds = row.trials[name].peak_bytes, row.seconds(name)
            held[_NAMES[name]] = chart.Bar(size / row.live_bytes, f"{trials.gib(size)} GiB")
            time[_NAMES[name]] = chart.Bar(seconds / row.seconds(EXPANDABLE), f"{seconds:.2f} s")
        place = f"{card(row.comparison)}, commit {row.comparison.commit}"
        return chart.Group(row.title.replace("`", ""), place, [held, time])

    newest = (_newest(rows, workload, full=False) for workload in _CHARTED)
    return chart.draw(
        "Real jobs on a GPU, with plenty of memory (less is better)",
        [_NAMES[name] for name in _MAIN],
        [
            chart.Panel("Peak memory held (dashes: the live bytes)", mark=1),
            chart.Panel("Time (dashes: PyTorch expandable)", mark=1),
        ],
        [group(row) for row in newest if row and row.finished(EXPANDABLE)],
    )


def rewrite(folder: Path, checkout: Path) -> None:
    """Fills the checkout's pages from the results in the folder."""

    def method(comparison: Comparison) -> tuple[str, str]:
        return comparison.device, trials.setting(comparison)

    comparisons = sorted(map(Comparison.read, sorted(folder.glob("*.json"))), key=method)
    rows = [row for comparison in comparisons for row in _rows(comparison)]
    sittings = (_sitting(list(group)) for _, group in groupby(comparisons, key=method))
    sections = {"gpu": _headline(comparisons, rows), "training": "\n\n".join(sittings)}
    markdown.rewrite(checkout, sections)
    (checkout / "docs/gpu.svg").write_text(_chart(rows))
