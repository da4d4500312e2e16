"""What the comparison finds. Its JSON is these classes, field by field."""

from dataclasses import dataclass, field

FINISHED = "finished"
OUT_OF_MEMORY = "out of memory"
SKIPPED = "skipped"
FAILED = "failed"
EQUAL = "equal"
DIFFER = "DIFFER"

# The part of the peak live bytes that the device has where unfrag is made to overflow.
SHORT_SHARE = 0.9


@dataclass
class Trial:
    """One workload under one allocator, in a process of its own."""

    workload: str
    allocator: str
    condition: str
    options: str = ""  # Unfrag's.
    outcome: str = SKIPPED
    detail: str = ""
    room_bytes: int = 0  # Free on the device at the start.
    peak_bytes: int = 0  # How far that fell after a step, plus what was given back during it.
    peak_live_bytes: int = 0  # What PyTorch had asked for at one time, at most.
    library_bytes: int = 0  # Taken outside the allocator: kernels, cuBLAS and cuDNN.
    overflowed_bytes: int = 0  # All that unfrag served from the host.
    step_seconds: list[float] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)  # As text, since JSON has no NaN.
    losses_equal: bool | None = None  # To the default allocator's, with room.

    def compare_losses(self, reference: "Trial") -> None:
        """Bit for bit, over the steps that both took. A loss that is no number proves nothing."""
        if pairs := list(zip(self.losses, reference.losses, strict=False)):
            self.losses_equal = all(ours == theirs != "nan" for ours, theirs in pairs)

    def is_wrong(self) -> bool:
        return self.outcome == FAILED or (self.allocator == "unfrag" and self.losses_equal is False)


@dataclass
class Comparison:
    steps: int
    seed: int
    spare_percent: float
    device: str = ""
    simulated: bool = False
    versions: dict[str, str] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    # For each operation on overflowed tensors, a verdict that starts with one of the words above.
    overflow_checks: dict[str, str] = field(default_factory=dict)

    def is_wrong(self) -> bool:
        return any(trial.is_wrong() for trial in self.trials) or any(
            verdict.startswith((FAILED, DIFFER)) for verdict in self.overflow_checks.values()
        )
