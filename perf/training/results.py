"""What the comparison finds. Its JSON is these classes, field by field."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

FINISHED = "finished"
OUT_OF_MEMORY = "out of memory"
LIBRARY_FAILED = "library failed"  # cuBLAS or cuDNN, on a device that was made small.
STOPPED = "stopped"  # By us: it was too slow, or took too much of the host's memory.
SKIPPED = "skipped"
FAILED = "failed"
EQUAL = "equal"
DIFFER = "DIFFER"

UNFRAG = "unfrag"
EXPANDABLE = "expandable_segments"
DEFAULT = "default"
ASYNC = "cudaMallocAsync"

CHECKPOINTING = "checkpointing"
SAVE_ON_CPU = "save_on_cpu"


@dataclass
class Trial:
    """One workload under one allocator, in a process of its own."""

    workload: str
    allocator: str
    share: float | None = None  # The device, as a multiple of the peak live bytes. None: all of it.
    technique: str = ""  # A change to the script that saves memory.
    options: str = ""  # Unfrag's.
    outcome: str = SKIPPED
    detail: str = ""
    room_bytes: int = 0  # Free on the device at the start.
    peak_bytes: int = 0  # How far that fell after a step, plus what was given back during it.
    peak_live_bytes: int = 0  # What PyTorch had asked for at one time, at most.
    library_bytes: int = 0  # Taken outside the allocator: kernels, cuBLAS and cuDNN.
    spilled_bytes: int = 0  # All that unfrag moved to the host.
    overflowed_bytes: int = 0  # All that unfrag served from the host.
    set_up_seconds: float = 0  # To make the model.
    step_seconds: list[float] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)  # As text, since JSON has no NaN.
    losses_equal: bool | None = None  # To those of PyTorch's own allocator, with room.

    @property
    def is_short(self) -> bool:
        """Whether the job cannot keep all its memory on the device, or was changed not to."""
        return bool(self.technique) or (self.share is not None and self.share < 1)

    @property
    def is_reference(self) -> bool:
        """Whether the other trials of its workload are sized and judged by this one."""
        return (self.allocator, self.share, self.technique) == (EXPANDABLE, None, "")

    def compare_losses(self, reference: "Trial") -> None:
        """Bit for bit, over the steps that both took. A loss that is no number proves nothing."""
        if pairs := list(zip(self.losses, reference.losses, strict=False)):
            self.losses_equal = all(ours == theirs != "nan" for ours, theirs in pairs)

    def is_wrong(self) -> bool:
        blamed = self.losses_equal is False or self.outcome == LIBRARY_FAILED
        return self.outcome == FAILED or (self.allocator == UNFRAG and blamed)


@dataclass
class Comparison:
    """One sitting on one device. Only its own times can be compared with each other."""

    device: str = ""
    simulated: bool = False
    commit: str = ""
    date: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    note: str = ""  # What else a reader must know.
    untimed_steps: int = 0  # At the start of every trial.
    titles: dict[str, str] = field(default_factory=dict)  # By workload.
    trials: list[Trial] = field(default_factory=list)
    # For each operation on overflowed tensors, a verdict that starts with one of the words above.
    overflow_checks: dict[str, str] = field(default_factory=dict)

    def reference(self, workload: str) -> Trial | None:
        finished = (one for one in self.trials if one.is_reference and one.outcome == FINISHED)
        return next((one for one in finished if one.workload == workload), None)

    def seconds(self, trial: Trial) -> list[float]:
        return trial.step_seconds[self.untimed_steps :]

    def is_wrong(self) -> bool:
        return any(trial.is_wrong() for trial in self.trials) or any(
            verdict.startswith((FAILED, DIFFER)) for verdict in self.overflow_checks.values()
        )

    def write(self, path: Path) -> None:
        """One trial to a line. A reader never sees half a file."""
        fields = dataclasses.asdict(self)
        trials = ",\n".join(map(json.dumps, fields.pop("trials")))
        draft = path.with_name(path.name + ".part")
        draft.write_text(f'{json.dumps(fields)[:-1]}, "trials": [\n{trials}\n]}}\n')
        draft.replace(path)

    @staticmethod
    def read(path: Path) -> "Comparison":
        fields = json.loads(path.read_text())
        return Comparison(**fields | {"trials": [Trial(**trial) for trial in fields["trials"]]})
