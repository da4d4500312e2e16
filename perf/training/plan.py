"""Which trials run, the most valuable first, since a borrowed GPU may not last for all."""

from collections.abc import Iterator, Sequence

from perf.training.results import (
    ASYNC,
    CHECKPOINTING,
    DEFAULT,
    EXPANDABLE,
    SAVE_ON_CPU,
    UNFRAG,
    Trial,
)

# Each name is a function of workloads.py.
TITLES = {
    "lora": "LoRA fine-tune",
    "flush": "`empty_cache` in every step",
    "fsdp": "FSDP2",
    "generation": "Generation on three streams",
    "host_bound": "A loop bound by the host",
    "llama": "Full fine-tune",
    "resnet": "ResNet-50",
}


def _grid(
    workloads: Sequence[str], shares: Sequence[float | None], allocators: Sequence[str]
) -> Iterator[Trial]:
    for workload in workloads:
        for share in shares:
            yield from (Trial(workload, allocator, share) for allocator in allocators)


def trials(full_shares: Sequence[float]) -> Iterator[Trial]:
    """Each workload starts with its reference: expandable segments, with room."""
    rivals, others = (EXPANDABLE, UNFRAG), (DEFAULT, ASYNC)
    full, *fuller = sorted(set(full_shares), reverse=True)

    yield from _grid(["lora"], [None], rivals)
    yield from _grid(["lora"], [0.67, 0.5, 0.9], [UNFRAG])
    yield Trial("lora", EXPANDABLE, technique=CHECKPOINTING)
    yield from _grid(["lora"], [full], rivals)
    yield from _grid(["flush", "fsdp", "generation"], [None, full], rivals)
    yield from _grid(["host_bound"], [None], rivals)
    yield from _grid(["fsdp", "lora"], fuller, rivals)
    yield from _grid(["resnet", "llama"], [None, full], rivals)
    yield from _grid(["resnet", "llama", "fsdp", "generation"], [0.9], [UNFRAG])
    yield from _grid(list(TITLES), [None], others)
    yield from _grid(["lora", "fsdp", "generation"], [full], others)
    yield from _grid(["generation", "resnet", "llama"], fuller, rivals)
    # Last, because it can take most of the host's memory.
    yield Trial("lora", EXPANDABLE, technique=SAVE_ON_CPU)
