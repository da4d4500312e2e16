"""Trains and generates under unfrag and its rivals: with room, nearly full, and short of memory."""

import argparse
import datetime
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from perf.figures import trials as figures
from perf.training import plan
from perf.training.contender import Terms
from perf.training.contest import Contest
from perf.training.results import FAILED, LIBRARY_FAILED, Comparison, Trial

_GIB = 2**30


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./run train [--device N|sim]",
        description=__doc__,
        epilog="Exit status: 0; or 1 if a trial met an error other than running out of memory, "
        "or under unfrag a library failed or the results differ; or 2 if it could not start.",
    )
    add = parser.add_argument
    add("--workload", choices=plan.TITLES, action="append", help="may be repeated; default: all")
    add("--steps", type=int, default=26, help="default: 26")
    add("--seed", type=int, default=1, help="picks weights and shapes")
    add("--size", type=float, metavar="GIB", help="scale the models to this; default: the device")
    add(
        "--spare",
        type=float,
        action="append",
        metavar="PERCENT",
        help="what a nearly full device has beyond the peak live bytes; may be repeated; "
        "default: 2, 1 and 0.5",
    )
    add("--minutes", type=float, default=math.inf, help="start no trial after this long")
    add("--options", default="", metavar="LIST", help="for unfrag, as in chunk=4MiB")
    add("--json", type=Path, metavar="FILE", help="rewritten after each trial")
    add("--commit", default="unknown", help="what the results call this version of unfrag")
    arguments = parser.parse_args()
    arguments.spare = arguments.spare or [2, 1, 0.5]
    if arguments.steps < 2:
        parser.error("--steps must be at least 2")
    if not all(0 <= percent <= 1000 for percent in arguments.spare):
        parser.error("--spare must be from 0 to 1000")
    if arguments.size is not None and not 2 <= arguments.size <= 1000:
        parser.error("--size must be from 2 to 1000")
    if not arguments.minutes > 0:
        parser.error("--minutes must be above 0")
    return arguments


def _chosen_trials(arguments: argparse.Namespace) -> Iterator[Trial]:
    trials = plan.trials([1 + percent / 100 for percent in arguments.spare])
    return (trial for trial in trials if trial.workload in (arguments.workload or plan.TITLES))


def main() -> int:
    arguments = _parse_arguments()
    deadline = time.monotonic() + 60 * arguments.minutes
    today = datetime.date.today().isoformat()
    comparison = Comparison(commit=arguments.commit, date=today, titles=plan.TITLES)

    def save() -> None:
        if arguments.json is not None:
            comparison.write(arguments.json)

    try:
        contest = Contest(comparison, arguments.options)
        size = int(arguments.size * _GIB) if arguments.size else contest.free_bytes
        comparison.note = (
            f"Each trial has {arguments.steps} steps, with seed {arguments.seed}. The models are "
            f"scaled to a device of {size / _GIB:.0f} GiB."
        )
        save()
    except Exception as error:
        print(f"train: cannot start: {error}", file=sys.stderr)
        return 2

    print(figures.setting(comparison), figures.HEADER, sep="\n\n", flush=True)
    for trial in _chosen_trials(arguments):
        if time.monotonic() < deadline:
            trial = contest.run(trial, Terms(size, arguments.steps, arguments.seed))
            print(figures.row(comparison, trial), flush=True)
        else:
            trial.detail = "no time was left"
        comparison.trials.append(trial)
        save()
        if trial.outcome in (FAILED, LIBRARY_FAILED):
            print(trial.detail, file=sys.stderr, flush=True)
    for part in (figures.shortage([comparison]), figures.notes(comparison)):
        if part:
            print(f"\n{part}", flush=True)
    for operation, verdict in contest.overflow_checks():
        comparison.overflow_checks[operation] = verdict
        save()
        print(figures.overflow_check(operation, verdict), flush=True)
    return int(comparison.is_wrong())


if __name__ == "__main__":
    sys.exit(main())
