"""What `./run train` prints. docs/gpu.md shares the parts that it needs."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from perf.figures import markdown
from perf.training.results import (
    DIFFER,
    EQUAL,
    FINISHED,
    OUT_OF_MEMORY,
    SKIPPED,
    STOPPED,
    Comparison,
    Trial,
)

# The most time that spilling may add to the LoRA job, by the device's share of its peak.
_LORA_TARGETS = {0.67: 0.10, 0.5: 0.25}

# Widths are fixed, so that each row can be printed as it comes. Negative ones align left.
_COLUMNS = {
    "Workload": -10,
    "Device": -6,
    "Allocator": -19,
    "Outcome": -14,
    "Total s": 7,
    "Median ms": 9,
    "Worst ms": 8,
    "Peak GiB": 8,
    "Losses": -6,
}


def _line(cells: Sequence[str]) -> str:
    padded = (
        cell.rjust(width) if width > 0 else cell.ljust(-width)
        for cell, width in zip(cells, _COLUMNS.values(), strict=True)
    )
    return "| " + " | ".join(padded) + " |"


HEADER = "\n".join(
    [
        _line(list(_COLUMNS)),
        _line(
            ["-" * (width - 1) + ":" if width > 0 else "-" * -width for width in _COLUMNS.values()]
        ),
    ]
)


def gib(size: float) -> str:
    return f"{size / 2**30:.1f}"


def device(share: float | None) -> str:
    return "whole" if share is None else f"{100 * share:g}%"


def row(comparison: Comparison, trial: Trial) -> str:
    outcome, figures = trial.outcome, ["", "", "", ""]
    if outcome == FINISHED:
        seconds, mark = comparison.seconds(trial), "*" if comparison.simulated else ""
        steps = (f"{1000 * time:.1f}{mark}" for time in (statistics.median(seconds), max(seconds)))
        figures = [f"{sum(seconds):.2f}{mark}", *steps, f"{trial.peak_bytes / 2**30:.2f}"]
    elif outcome == OUT_OF_MEMORY:
        outcome = f"OOM in step {len(trial.step_seconds) + 1}"
    losses = {None: "", True: EQUAL, False: DIFFER}[trial.losses_equal]
    way = trial.technique or trial.allocator
    return _line([trial.workload, device(trial.share), way, outcome, *figures, losses])


def setting(comparison: Comparison) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in comparison.versions.items())
    return markdown.paragraph(
        f"Commit {comparison.commit} on {comparison.device}, with {versions}. {comparison.note}"
    )


def _added_time(comparison: Comparison, trial: Trial, second_half: bool) -> float | None:
    """As a fraction of what the same steps take with room. None if that was not measured."""
    reference = comparison.reference(trial.workload)
    if comparison.simulated or reference is None or trial.outcome not in (FINISHED, STOPPED):
        return None
    count = len(reference.step_seconds)
    if second_half and len(trial.step_seconds) < count:
        return None
    steps = slice(count // 2 if second_half else comparison.untimed_steps, len(trial.step_seconds))
    roomy = sum(reference.step_seconds[steps])
    return sum(trial.step_seconds[steps]) / roomy - 1 if roomy else None


def added_times(comparison: Comparison, trial: Trial) -> list[float | None]:
    """Over all steps, and over their second half, when host memory has been pinned already."""
    return [_added_time(comparison, trial, second_half) for second_half in (False, True)]


def _way(trial: Trial) -> str:
    if trial.technique:
        return trial.technique
    return "unfrag, spilling" if trial.spilled_bytes else "unfrag, overflow alone"


def _shortage_row(comparison: Comparison, trial: Trial) -> list[str]:
    steps, reference = len(trial.step_seconds), comparison.reference(trial.workload)
    outcome = trial.outcome
    if outcome == FINISHED or (outcome == STOPPED and steps):
        cut_short = reference is not None and steps < len(reference.step_seconds)
        outcome = f"ran {steps} steps" if cut_short else FINISHED
    timed = steps and trial.outcome in (FINISHED, STOPPED) and not comparison.simulated
    added = ("" if time is None else f"{time:+.0%}" for time in added_times(comparison, trial))
    sizes = (trial.peak_bytes, trial.spilled_bytes, trial.overflowed_bytes)
    return [
        comparison.titles[trial.workload],
        _way(trial),
        device(trial.share),
        outcome,
        f"{sum(comparison.seconds(trial)):.2f}" if timed else "",
        *added,
        *(gib(size) if size else "" for size in sizes),
    ]


def _verdict(comparison: Comparison, trial: Trial, target: float) -> str:
    if trial.outcome != FINISHED:
        return f"missed ({trial.outcome})"
    overall, warm = added_times(comparison, trial)
    if overall is None or warm is None:
        return "it finished, but only a GPU can judge the time"
    figures = f"{overall:+.1%} over all steps, {warm:+.1%} over the second half"
    if overall < target:
        return f"met ({figures})"
    return f"met in the second half only ({figures})" if warm < target else f"missed ({figures})"


def _targets(comparison: Comparison) -> Iterator[str]:
    for trial in comparison.trials:
        target = _LORA_TARGETS.get(trial.share or 0)
        if (
            target
            and (trial.workload, trial.technique) == ("lora", "")
            and trial.outcome != SKIPPED
        ):
            yield markdown.bullet(
                f"Target: LoRA on {device(trial.share)} of its peak, for under {target:.0%} more "
                f"time: {_verdict(comparison, trial, target)}."
            )


def shortage(comparisons: Sequence[Comparison]) -> str:
    """What it costs to run on less than a job's peak, and whether that meets the targets."""
    short = [
        (comparison, trial)
        for comparison in comparisons
        for trial in comparison.trials
        if trial.is_short and trial.outcome != SKIPPED
    ]
    if not short:
        return ""
    short.sort(
        key=lambda pair: (pair[0].titles[pair[1].workload], _way(pair[1]), -(pair[1].share or 0))
    )
    header = ["Job", "Method", "Device", "Outcome", "Total s", "Added", "Added, second half"]
    header += ["Peak GiB", "Spilled GiB", "Overflowed GiB"]
    table = markdown.table(header, (_shortage_row(*pair) for pair in short), left=4)
    targets = "\n".join(line for comparison in comparisons for line in _targets(comparison))
    return f"{table}\n\n{targets}".strip()


def notes(comparison: Comparison) -> str:
    lines = []
    if comparison.simulated:
        lines.append("*Times are meaningless: the simulator runs no kernels.")
        lines.append("Skipped the losses and cuDNN, for the same reason.")
    skipped = Counter(trial.detail for trial in comparison.trials if trial.outcome == SKIPPED)
    lines += (f"Skipped {count} of the trials: {why}." for why, count in skipped.items())
    lines += (
        f"Stopped {trial.workload} under {trial.technique or trial.allocator}: {trial.detail}."
        for trial in comparison.trials
        if trial.outcome == STOPPED
    )
    return "\n".join(map(markdown.bullet, lines))


def overflow_check(operation: str, verdict: str) -> str:
    return markdown.bullet(f"Results of {operation} in host memory and on the device: {verdict}.")
