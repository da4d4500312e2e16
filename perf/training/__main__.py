"""Trains and generates under unfrag and its rivals, with room and on a nearly full device."""

import argparse
import concurrent.futures
import dataclasses
import json
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from perf.figures import training as figures
from perf.training.contender import ALLOCATORS, Contender
from perf.training.results import FAILED, FINISHED, SHORT_SHARE, SKIPPED, Comparison, Trial

_WORKLOADS = ("llama", "resnet", "generation")
_OVERFLOW_CHECKS = ("products", "atomics", "copies", "nccl")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./run train [--device N|sim]",
        description=__doc__,
        epilog="Exit status: 0, or 1 if a trial met an error other than running out of memory, "
        "or unfrag's results differ.",
    )
    parser.add_argument("--workload", choices=_WORKLOADS, action="append", help="default: all")
    parser.add_argument("--steps", type=int, default=30, help="default: 30")
    parser.add_argument("--seed", type=int, default=1, help="picks weights and shapes")
    parser.add_argument(
        "--spare",
        type=float,
        default=5,
        metavar="PERCENT",
        help="what the full device has beyond the peak live bytes (default: 5)",
    )
    parser.add_argument(
        "--options", default="", metavar="LIST", help="for unfrag, as in chunk=4MiB"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="rewritten after each trial")
    arguments = parser.parse_args()
    if arguments.steps < 2:
        parser.error("--steps must be at least 2")
    if not 0 <= arguments.spare <= 1000:
        parser.error("--spare must be from 0 to 1000")
    return arguments


class _Contest:
    def __init__(self, comparison: Comparison, options: str) -> None:
        self._options = options
        self._comparison = comparison
        self._contenders = {name: Contender(ALLOCATORS[name]) for name in ("default", "unfrag")}
        described = self._contenders["default"].call("describe")
        comparison.device, comparison.simulated, comparison.versions = described
        for name in ALLOCATORS.keys() - self._contenders.keys():
            if not (comparison.simulated and name == "cudaMallocAsync"):
                self._contenders[name] = Contender(ALLOCATORS[name])
        self._contenders["unfrag"].call("configure", options)
        # Nothing is timed while another process still loads or compiles.
        concurrent.futures.wait(contender.loading for contender in self._contenders.values())

    def trials(self, workload: str) -> Iterator[Trial]:
        reference = self._run(Trial(workload, "default", "roomy"))
        yield reference
        rivals = [name for name in ALLOCATORS if name != "default"]
        plans: list[tuple[str, str, float | None]] = [(name, "roomy", None) for name in rivals]
        plans += [(name, "full", 1 + self._comparison.spare_percent / 100) for name in ALLOCATORS]
        plans.append(("unfrag", "short", SHORT_SHARE))
        for allocator, condition, share in plans:
            trial = Trial(workload, allocator, condition)
            if allocator == "unfrag":
                trial.options = self._options
            if share is None:
                trial = self._run(trial)
            elif reference.outcome != FINISHED:
                trial.detail = "the default allocator did not finish, so the peak is unknown"
            else:
                if share < 1:
                    trial.options, trial.detail = self._with_overflow(
                        reference.peak_live_bytes // 2
                    )
                room = int(share * reference.peak_live_bytes) + reference.library_bytes
                trial = trial if trial.detail else self._run(trial, room)
            trial.compare_losses(reference)
            yield trial

    def overflow_checks(self) -> Iterator[tuple[str, str]]:
        options, refusal = self._with_overflow(2**30)
        for operation in _OVERFLOW_CHECKS:
            try:
                if refusal:
                    verdict = f"{SKIPPED}: {refusal}"
                else:
                    verdict = self._contenders["unfrag"].call(
                        "check_overflowed", operation, options
                    )
            except Exception as error:
                traceback.print_exc()
                verdict = f"{FAILED}: {error}"
            yield operation, verdict

    def _with_overflow(self, size: int) -> tuple[str, str]:
        """The options, and the reason if this machine refuses them."""
        options = ",".join(filter(None, [self._options, f"overflow={size}"]))
        try:
            return options, self._contenders["unfrag"].call("why_no_overflow", options)
        except concurrent.futures.BrokenExecutor:
            return options, "the driver crashed or hung on host chunks"

    def _run(self, trial: Trial, room: int | None = None) -> Trial:
        if trial.allocator not in self._contenders:
            return dataclasses.replace(trial, detail="the simulator has no memory pools")
        backend = ALLOCATORS[trial.allocator].backend
        try:
            result: Trial = self._contenders[trial.allocator].call(
                "run", trial, backend, room, self._comparison.steps, self._comparison.seed
            )
        except Exception:
            return dataclasses.replace(trial, outcome=FAILED, detail=traceback.format_exc())
        return result


def _save(comparison: Comparison, path: Path | None) -> None:
    if path is not None:
        draft = path.with_name(path.name + ".part")
        draft.write_text(json.dumps(dataclasses.asdict(comparison), indent=1) + "\n")
        draft.replace(path)


def main() -> int:
    arguments = _parse_arguments()
    comparison = Comparison(arguments.steps, arguments.seed, arguments.spare)
    try:
        contest = _Contest(comparison, arguments.options)
        _save(comparison, arguments.json)
    except Exception as error:
        print(f"train: cannot start: {error}", file=sys.stderr)
        return 2

    print(figures.setting(comparison), figures.HEADER, sep="\n\n", flush=True)
    for workload in arguments.workload or _WORKLOADS:
        for trial in contest.trials(workload):
            comparison.trials.append(trial)
            _save(comparison, arguments.json)
            print(figures.row(trial, comparison.simulated), flush=True)
            if trial.outcome == FAILED:
                print(trial.detail, file=sys.stderr, flush=True)
    print(f"\n{figures.notes(comparison)}", flush=True)
    for operation, verdict in contest.overflow_checks():
        comparison.overflow_checks[operation] = verdict
        _save(comparison, arguments.json)
        print(figures.overflow_check(operation, verdict), flush=True)
    return int(comparison.is_wrong())


if __name__ == "__main__":
    sys.exit(main())
