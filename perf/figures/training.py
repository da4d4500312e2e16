"""The table of the training comparison, for the terminal and for docs/gpu.md.

usage: python3 -m perf.figures.training TRAINING_JSON CHECKOUT
"""

import json
import math
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from perf.figures import markdown
from perf.training.results import (
    DIFFER,
    EQUAL,
    FINISHED,
    OUT_OF_MEMORY,
    SHORT_SHARE,
    SKIPPED,
    Comparison,
    Trial,
)

# Widths are fixed, so that each row can be printed as it comes. Negative ones align left.
_COLUMNS = {
    "Workload": -10,
    "Device": -6,
    "Allocator": -19,
    "Outcome": -16,
    "First ms": 8,
    "Median": 7,
    "p95": 7,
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


def _times(seconds: Sequence[float], simulated: bool) -> list[str]:
    first, *later = seconds
    p95 = sorted(later)[math.ceil(0.95 * len(later)) - 1]
    mark = "*" if simulated else ""
    return [f"{1000 * time:.1f}{mark}" for time in (first, statistics.median(later), p95)]


def row(trial: Trial, simulated: bool) -> str:
    outcome, figures = trial.outcome, ["", "", "", ""]
    if outcome == FINISHED:
        figures = [*_times(trial.step_seconds, simulated), f"{trial.peak_bytes / 2**30:.2f}"]
    elif outcome == OUT_OF_MEMORY:
        outcome = f"OOM in step {len(trial.step_seconds) + 1}"
    losses = {None: "", True: EQUAL, False: DIFFER}[trial.losses_equal]
    return _line([trial.workload, trial.condition, trial.allocator, outcome, *figures, losses])


def setting(comparison: Comparison) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in comparison.versions.items())
    return markdown.paragraph(
        f"{comparison.steps} steps with seed {comparison.seed} on {comparison.device}, with "
        f"{versions}. The full device has {comparison.spare_percent:g}% more than the peak live "
        f"bytes. The short one has {SHORT_SHARE:.0%} of them, and overflow is on. Losses are "
        "compared with those of the default allocator on the roomy device."
    )


def notes(comparison: Comparison) -> str:
    lines = ["The median and p95 leave out the first step."]
    if comparison.simulated:
        lines.append("*Step times are meaningless: the simulator runs no kernels.")
        lines.append("Skipped the losses and cuDNN, for the same reason.")
    lines += (
        f"{trial.workload}, {trial.condition}: {trial.overflowed_bytes / 2**30:.2f} GiB overflowed."
        for trial in comparison.trials
        if trial.overflowed_bytes
    )
    skipped = (trial for trial in comparison.trials if trial.outcome == SKIPPED)
    lines += dict.fromkeys(f"Skipped {trial.allocator}: {trial.detail}." for trial in skipped)
    return "\n".join(map(markdown.bullet, lines))


def overflow_check(operation: str, verdict: str) -> str:
    return markdown.bullet(f"Overflowed {operation}, against the device: {verdict}.")


def read(path: Path) -> Comparison:
    fields = json.loads(path.read_text())
    return Comparison(**fields | {"trials": [Trial(**trial) for trial in fields["trials"]]})


def section(comparison: Comparison) -> str:
    rows = (row(trial, comparison.simulated) for trial in comparison.trials)
    checks = (overflow_check(*check) for check in comparison.overflow_checks.items())
    table, below = "\n".join([HEADER, *rows]), "\n".join([notes(comparison), *checks])
    return "\n\n".join([setting(comparison), table, below])


def main(results: Path, checkout: Path) -> None:
    try:
        comparison = read(results)
    except (OSError, ValueError, TypeError, KeyError) as error:
        sys.exit(f"{results} is not the JSON of ./run train: {error}")
    page = checkout / "docs/gpu.md"
    markdown.rewrite(page, {"training": section(comparison)})
    print(f"Rewrote the figures in {page}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
