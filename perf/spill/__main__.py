"""Prints what a 7B LoRA fine-tune moves on devices smaller than its peak, and a model of the time.

tests/python/torch/python 2.11 -m perf.spill
"""

from perf.spill.steps import Step, measure

_GIB = 2**30
_CARD_BYTES = 80 * _GIB
_STEPS = 26

# On an H200, the longest step of this job takes 0.63 s, of which the forward pass takes about 0.28.
_LONGEST_FORWARD_SECONDS, _LONGEST_BACKWARD_SECONDS = 0.28, 0.35
_LINK_SECONDS_PER_BYTE = 0.020 / _GIB


def modelled_seconds(step: Step, longest: Step) -> float:
    """A floor: each pass takes as long as its kernels or its copies, whichever are slower.

    Kernels take time in proportion to the activations. Driver calls and waits are left out.
    """
    share = (step.peak_bytes - step.base_bytes) / (longest.peak_bytes - longest.base_bytes)
    forward = max(_LONGEST_FORWARD_SECONDS * share, step.moved.evicted * _LINK_SECONDS_PER_BYTE)
    backward = max(_LONGEST_BACKWARD_SECONDS * share, step.moved.returned * _LINK_SECONDS_PER_BYTE)
    return forward + backward


def unhidden_seconds(step: Step, longest: Step) -> float:
    """The same if no copy ran beside a kernel."""
    share = (step.peak_bytes - step.base_bytes) / (longest.peak_bytes - longest.base_bytes)
    kernels = (_LONGEST_FORWARD_SECONDS + _LONGEST_BACKWARD_SECONDS) * share
    return kernels + (step.moved.evicted + step.moved.returned) * _LINK_SECONDS_PER_BYTE


def main() -> None:
    roomy = measure("lora", _CARD_BYTES, _STEPS, _CARD_BYTES)
    longest = max(roomy, key=lambda step: step.peak_bytes)
    usual = sum(modelled_seconds(step, longest) for step in roomy)
    print(f"Simulated: {_STEPS} steps, with a peak of {longest.peak_bytes / _GIB:.1f} GiB.\n")
    print(
        "| Device / peak | Steps that spill | Shortfall | Evicted | Copied ahead | Returned ahead "
        "| Copied in vain | Remapped | Overflowed | Host waits | Added time (modelled) |"
    )
    print("|--:" * 11 + "|")
    for part in (0.9, 0.67, 0.5):
        device = int(part * longest.peak_bytes)
        steps = measure("lora", _CARD_BYTES, _STEPS, device)
        spilling = [step.moved for step in steps if step.moved.evicted]
        later = spilling[1:]
        evicted = sum(moved.evicted for moved in spilling)
        least, most = (
            sum(model(step, longest) for step in steps) / usual - 1
            for model in (modelled_seconds, unhidden_seconds)
        )
        cells = [
            part,
            len(spilling),
            f"{sum(max(step.peak_bytes - device, 0) for step in steps) / _GIB:.1f} GiB",
            f"{evicted / _GIB:.1f} GiB",
            f"{sum(m.evicted_after_copy for m in later) / sum(m.evicted for m in later):.0%}",
            f"{sum(m.returned_after_copy for m in later) / sum(m.evicted for m in later):.0%}",
            f"{(sum(step.moved.copied_out for step in steps) - evicted) / _GIB:.1f} GiB",
            f"{sum(step.remapped_bytes for step in steps) / _GIB:.1f} GiB",
            f"{sum(step.overflowed_bytes for step in steps) / _GIB:.1f} GiB",
            sum(step.host_waits for step in steps),
            f"{least:.0%} to {most:.0%}",
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
