"""A small Llama from `transformers`, with random weights, on batches of changing length."""

import os

import pytest
import torch
import torch.distributed as dist
import transformers
from harness import MIB, SIMULATED, counter, gpu_only, set_capacity, with_stock, with_unfrag
from torch.distributed import fsdp
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers.models.llama.modeling_llama import LlamaDecoderLayer, LlamaForCausalLM

import unfrag

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

LENGTHS = (384, 640, 200, 896, 512, 1024)


def make_model():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=16000,
        hidden_size=1024,
        intermediate_size=2816,
        num_hidden_layers=4,
        num_attention_heads=8,
        attn_implementation="eager",
        use_cache=False,
    )
    with torch.device("cuda"):
        return LlamaForCausalLM(config)


def batches():
    generator = torch.Generator().manual_seed(1)
    for length in LENGTHS:
        yield torch.randint(16000, (4, length), generator=generator).cuda()


def loss_of(model, tokens):
    # Without a ready mask the model branches on tensor values, which the simulator never computes.
    length = tokens.shape[1]
    mask = torch.full((1, 1, length, length), -1e9, device="cuda").triu(1)
    return model(input_ids=tokens, attention_mask=mask, labels=tokens).loss


def train(model):
    optimizer = torch.optim.AdamW(model.parameters())
    losses = []
    for tokens in batches():
        loss = loss_of(model, tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def variable_lengths():
    return train(make_model())


def gradient_checkpointing():
    model = make_model()
    model.gradient_checkpointing_enable()
    return train(model)


@torch.no_grad()
def inference():
    model = make_model().eval()
    return [loss_of(model, tokens).item() for tokens in batches()]


@torch.no_grad()
def side_streams():
    model, losses = make_model().eval(), []
    streams = [torch.cuda.Stream() for _ in range(3)]
    for stream, tokens in zip(streams * 2, batches(), strict=True):
        stream.wait_stream(torch.cuda.current_stream())
        tokens.record_stream(stream)
        with torch.cuda.stream(stream):
            losses.append(loss_of(model, tokens))
    torch.cuda.synchronize()
    return [loss.item() for loss in losses]


def captured_training():
    model, tokens = make_model(), next(batches())
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        loss_of(model, tokens).backward()
    torch.cuda.current_stream().wait_stream(warm_up)
    model.zero_grad()

    graph, optimizer = torch.cuda.CUDAGraph(), torch.optim.SGD(model.parameters(), lr=0.01)
    with torch.cuda.graph(graph):
        loss = loss_of(model, tokens)
        loss.backward()
        optimizer.step()
    losses = []
    for _ in LENGTHS:
        graph.replay()
        losses.append(loss.item())
    return losses


def fsdp1():
    dist.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    policy = fsdp.wrap.ModuleWrapPolicy([LlamaDecoderLayer])
    return train(fsdp.FullyShardedDataParallel(make_model(), auto_wrap_policy=policy, device_id=0))


def fsdp2():
    dist.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    model = make_model()
    for module in (*model.model.layers, model):
        fsdp.fully_shard(module)
    return train(model)


ONE_RANK = [variable_lengths, gradient_checkpointing, inference, side_streams, captured_training]


@pytest.mark.not_installed
@pytest.mark.parametrize("workload", [*ONE_RANK, fsdp1, fsdp2])
def test_a_workload_makes_the_same_requests_as_under_the_stock_allocator(workload):
    def requests():
        assert len(workload()) == len(LENGTHS)
        stats = torch.cuda.memory_stats()
        assert not SIMULATED or stats["reserved_bytes.all.peak"] == counter("peak_physical_bytes")
        return stats["allocation.all.allocated"], stats["requested_bytes.all.allocated"]

    assert with_unfrag(requests) == with_stock(requests)


# The fake process group leaves the results of its collectives undefined, so FSDP is not here.
@gpu_only
@pytest.mark.not_installed
@pytest.mark.parametrize("workload", ONE_RANK)
def test_losses_equal_the_stock_allocators(workload):
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True, warn_only=True)
    assert with_unfrag(workload) == with_stock(workload)


def test_a_repeated_workload_stops_calling_the_driver():
    model = make_model()
    for _ in range(2):
        train(model)
    before = unfrag.allocator(0).stats()["driver"]
    train(model)
    assert unfrag.allocator(0).stats()["driver"] == before


@pytest.mark.not_installed
def test_training_finishes_at_a_capacity_where_the_stock_allocator_runs_out():
    def peak():
        gradient_checkpointing()
        return torch.cuda.max_memory_allocated()

    def finishes(capacity):
        set_capacity(capacity)
        try:
            gradient_checkpointing()
        except torch.OutOfMemoryError:
            return False
        return True

    capacity = int(with_unfrag(peak) * 1.12) // (2 * MIB) * (2 * MIB)
    assert with_unfrag(finishes, capacity)
    assert not with_stock(finishes, capacity)
