"""Runs each trial under its allocator, on a device of the size that it asks for."""

import concurrent.futures
import dataclasses
import traceback
from collections.abc import Iterator

from perf.training.contender import ALLOCATORS, Contender, Terms
from perf.training.results import (
    ASYNC,
    EXPANDABLE,
    FAILED,
    SAVE_ON_CPU,
    SKIPPED,
    UNFRAG,
    Comparison,
    Trial,
)

_OVERFLOW_CHECKS = ("products", "atomics", "copies", "nccl")
_WARM_UP = Terms(device_bytes=4 * 2**30, steps=2, seed=0)


class Contest:
    def __init__(self, comparison: Comparison, options: str) -> None:
        """Fills in what `comparison` says of the machine. `options` are unfrag's."""
        self._options = options
        self._comparison = comparison
        self._contenders = {name: Contender(ALLOCATORS[name]) for name in (EXPANDABLE, UNFRAG)}
        described = self._contenders[EXPANDABLE].call("describe")
        comparison.device, comparison.simulated, self.free_bytes, comparison.versions = described
        for name in ALLOCATORS.keys() - self._contenders.keys():
            if not (comparison.simulated and name == ASYNC):
                self._contenders[name] = Contender(ALLOCATORS[name])
        self._contenders[UNFRAG].call("configure", options)
        self._overflow_options = ",".join(filter(None, ["overflow=on", options]))
        self._why_no_overflow = self._ask_why_no_overflow()
        # Nothing is timed while another process still loads or compiles.
        concurrent.futures.wait(contender.loading for contender in self._contenders.values())

    def run(self, trial: Trial, terms: Terms) -> Trial:
        """A workload's reference must be in the comparison before its other trials run."""
        if trial.is_reference:
            # Otherwise the first trial would pay for reading the libraries from a cold disk.
            self._call(trial, _WARM_UP)
            return self._call(trial, terms)
        if trial.allocator not in self._contenders:
            return dataclasses.replace(trial, detail="the simulator has no memory pools")
        reference = self._comparison.reference(trial.workload)
        if reference is None:
            return dataclasses.replace(trial, detail="the job did not finish with room")
        if trial.allocator == UNFRAG:
            if trial.is_short and self._why_no_overflow:
                return dataclasses.replace(trial, detail=self._why_no_overflow)
            trial.options = self._overflow_options if trial.is_short else self._options
        result = self._call(trial, _terms_beside(reference, trial, terms))
        result.compare_losses(reference)
        return result

    def overflow_checks(self) -> Iterator[tuple[str, str]]:
        for operation in _OVERFLOW_CHECKS:
            try:
                if self._why_no_overflow:
                    verdict = f"{SKIPPED}: {self._why_no_overflow}"
                else:
                    verdict = self._contenders[UNFRAG].call(
                        "check_overflowed", operation, self._overflow_options
                    )
            except Exception as error:
                traceback.print_exc()
                verdict = f"{FAILED}: {error}"
            yield operation, verdict

    def _ask_why_no_overflow(self) -> str:
        try:
            return str(self._contenders[UNFRAG].call("why_no_overflow", self._overflow_options))
        except concurrent.futures.BrokenExecutor:
            return "the driver crashed or hung on host chunks"

    def _call(self, trial: Trial, terms: Terms) -> Trial:
        backend = ALLOCATORS[trial.allocator].backend
        try:
            result: Trial = self._contenders[trial.allocator].call("run", trial, backend, terms)
        except Exception:
            return dataclasses.replace(trial, outcome=FAILED, detail=traceback.format_exc())
        return result


def _terms_beside(reference: Trial, trial: Trial, terms: Terms) -> Terms:
    live = reference.peak_live_bytes
    return dataclasses.replace(
        terms,
        room_bytes=int(trial.share * live) + reference.library_bytes if trial.share else None,
        most_seconds=10 + 4 * sum(reference.step_seconds),
        # One step of it can pin about as much as the job's peak.
        host_bytes=live if trial.technique == SAVE_ON_CPU else 0,
    )
