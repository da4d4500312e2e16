"""Real models that spill: how much moves, and when."""

import os

import pytest
import test_models
import torch
from harness import GIB, Child, gpu_only, set_capacity, simulator_only
from spilling import assert_spilled, on_host

import unfrag.torch

pytestmark = [pytest.mark.not_installed, pytest.mark.filterwarnings("ignore::FutureWarning")]


def train_llama(device_bytes):
    """Returns the losses, the peak, and where the operands of the matrix products were."""
    unfrag.torch.install(overflow="8GiB")
    set_capacity(device_bytes)
    torch.manual_seed(0)
    config = test_models.transformers.LlamaConfig(
        vocab_size=2000,
        hidden_size=512,
        intermediate_size=1376,
        num_hidden_layers=12,
        num_attention_heads=8,
        attn_implementation="eager",
        use_cache=False,
    )
    with torch.device("cuda"):
        model = test_models.LlamaForCausalLM(config)
    optimizer, losses, places = torch.optim.AdamW(model.parameters()), [], set()

    def watch(_, inputs, output):
        places.update(map(on_host, (*inputs, output)))
        output.register_hook(lambda gradient: places.add(on_host(gradient)))

    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(watch)
    for length in (256, 768, 300, 700):
        loss = test_models.loss_of(model, torch.randint(2000, (4, length)).cuda())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses, torch.cuda.max_memory_allocated(), places


def on_half(peak):
    result = train_llama(peak // 2 >> 21 << 21)
    assert_spilled()
    return result


def test_a_llama_trains_on_half_its_peak_with_its_operands_on_the_device():
    _, peak, _ = Child(train_llama, 8 * GIB).result()
    assert Child(on_half, peak).result()[1:] == (peak, {False})


@gpu_only
def test_its_losses_are_the_same_bit_for_bit():
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True, warn_only=True)
    losses, peak, _ = Child(train_llama, 8 * GIB).result()
    assert Child(on_half, peak).result()[0] == losses


@simulator_only
def test_a_step_that_evicts_seldom_remaps():
    from perf.spill.steps import measure

    peak = max(step.peak_bytes for step in measure("lora", 80 * GIB, 8, 80 * GIB))
    steps = measure("lora", 80 * GIB, 8, peak // 2)
    assert sum(step.remapped_bytes for step in steps) < sum(s.moved.evicted for s in steps) / 4


@simulator_only
@pytest.mark.parametrize(("workload", "parts"), [("lora", (0.9, 0.67, 0.5)), ("llama", (0.67,))])
def test_little_more_than_the_shortfall_moves_and_it_moves_ahead_of_need(workload, parts):
    from perf.spill.steps import measure  # The bundle for GPUs leaves it out.

    sized_for, count = (20 if workload == "lora" else 40) * GIB, 12
    peak = max(step.peak_bytes for step in measure(workload, sized_for, count, 80 * GIB))
    for part in parts:
        device = int(part * peak)
        steps = measure(workload, sized_for, count, device)
        for step in steps:
            shortfall = max(step.peak_bytes - device, 0)
            assert step.moved.evicted <= 1.25 * shortfall + device / 32
            assert step.overflowed_bytes == 0
        assert sum(step.host_waits for step in steps) <= 1  # Before the first eviction.
        later = [step.moved for step in steps if step.moved.evicted][1:]
        assert later
        for moved in later:
            assert moved.evicted_after_copy >= 0.8 * moved.evicted
            assert moved.returned_after_copy >= 0.9 * moved.evicted
