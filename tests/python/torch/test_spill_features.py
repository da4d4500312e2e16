"""Spilling beside PyTorch's other features."""

import contextlib
import subprocess
import threading
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from harness import (
    MIB,
    assert_sound,
    empty,
    hold,
    is_marked,
    mark,
    need_two_devices,
    simulator_only,
)
from spilling import (
    SIZE,
    TOO_LONG,
    Chain,
    assert_spilled,
    nodes_of,
    on_host,
    source,
    start,
    stats,
)
from test_streams import external_stream
from torch.distributed import fsdp
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

import unfrag
from unfrag.torch import spill_stats
from unfrag.torch._build import compiler_flags

pytestmark = pytest.mark.not_installed


def test_a_retained_graph_runs_again():
    start()
    chain = Chain()
    loss = chain(source()).sum()
    for retain in (True, True, False):
        loss.backward(retain_graph=retain)
    chain.assert_spilled_well(uses=3 * TOO_LONG)
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_double_backward():
    start()
    chain, x = Chain(), source()
    (gradient,) = torch.autograd.grad(chain(x, 20).sum(), x, create_graph=True)
    gradient.sum().backward()
    chain.assert_spilled_well(uses=2 * 20)


def test_graphs_of_several_microbatches_run_in_any_order():
    start()
    chain = Chain()
    losses = [chain(source(), 16).sum() for _ in range(4)]
    for index in (0, 3, 1, 2):
        losses[index].backward()
    chain.assert_spilled_well()


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing(reentrant):
    start()
    recomputed = []

    def region(x, seed):
        if torch._C._current_autograd_node() is not None:
            recomputed.append(is_marked(x.data, seed) and not on_host(x))
        return x.sin().exp() * 2

    # Some releases keep a region's inputs in Python, so the activations between regions must do.
    chain, x = Chain(), source() * 2
    for seed in range(20):
        mark(x.data, seed)
        x = chain(checkpoint(region, x, seed, use_reentrant=reentrant), 2) * 2
    x.sum().backward()
    assert recomputed == [True] * 20
    chain.assert_spilled_well()


def test_the_users_saved_tensor_hooks_stay_theirs():
    start()
    chain, packed, unpacked = Chain(), [], []

    def pack(tensor):
        packed.append(tensor.data_ptr())
        return tensor.detach()

    def unpack(tensor):
        unpacked.append(tensor.data_ptr())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        x = source().exp().exp() * 2
    x = chain(x)
    nodes_of(x)[5]._raw_saved_result.register_hooks(pack, unpack)  # It has spilled by now.
    x.sum().backward()
    assert len(packed) >= 3 and set(unpacked) == set(packed)
    assert chain.faults == ["3 was used on the host"]


def test_torch_func_works_before_and_while_the_device_is_full():
    start()
    chain = Chain()
    chain.step()
    x = chain(source())

    def loss(y):
        return y.sin().exp().sum()

    batch = torch.zeros(2, SIZE // 4, device="cuda")
    assert torch.func.vmap(torch.func.grad(loss))(batch).shape == batch.shape
    assert torch.func.jvp(loss, (batch,), (batch,))[1].shape == ()
    x.sum().backward()
    chain.assert_spilled_well()


def test_a_torch_function_mode_sees_only_the_programs_calls():
    start()
    seen = set()

    class Record(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            seen.add(function)
            return function(*arguments, **keywords or {})

    x = source()
    with Record():
        for _ in range(TOO_LONG):
            x = x.exp()
    assert seen == {torch.Tensor.exp}
    assert_spilled()


class Block(torch.nn.Module):
    def __init__(self, chain):
        super().__init__()
        self.chain, self.linear = chain, torch.nn.Linear(256, 256, bias=False, device="cuda")

    def forward(self, x):
        return self.chain(self.linear(x).float(), 2)


def train(wrap, scope=contextlib.nullcontext):
    start()
    chain = Chain()
    model = wrap(torch.nn.Sequential(*(Block(chain) for _ in range(20))))
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        with scope():
            loss = model(source().view(-1, 256)).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    chain.assert_spilled_well()


def test_autocast():
    train(lambda model: model, lambda: torch.autocast("cuda", torch.bfloat16))


def test_ddp():
    def wrap(model):
        dist.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
        model = torch.nn.parallel.DistributedDataParallel(model, init_sync=False)
        model.register_comm_hook(None, noop_hook)  # The fake group's all-reduce returns nothing.
        return model

    train(wrap)


def test_fsdp2():
    def wrap(model):
        dist.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
        for module in (*model, model):
            fsdp.fully_shard(module)
        return model

    train(wrap)


def test_what_compiled_regions_save_spills():
    start()
    layer, x = torch.compile(lambda x: x.sin().sin(), backend="aot_eager"), source() * 2
    found = []

    def check(seed):
        saved = torch._C._current_autograd_node().saved_tensors
        found.append(not any(map(on_host, saved)) and any(is_marked(t.data, seed) for t in saved))

    for seed in range(TOO_LONG):
        mark(x.data, seed)
        x = layer(x)
        x.grad_fn.register_hook(lambda *_, seed=seed: check(seed))
    x.sum().backward(retain_graph=True)
    assert found == [True] * TOO_LONG
    assert_spilled()


def test_a_custom_function_in_cpp_spills_what_it_saves(tmp_path):
    library, code = tmp_path / "function.so", Path(__file__).with_name("custom_function.cpp")
    link = ["-shared", "-fPIC", f"-L{Path(torch.__file__).parent / 'lib'}", "-lc10", "-ltorch_cpu"]
    subprocess.run(["c++", *compiler_flags(), code, *link, "-o", library], check=True)
    torch.ops.load_library(library)
    start()
    found, x = [], source()
    for seed in range(TOO_LONG):
        x = torch.ops.unfrag_test.save(x, mark(empty(SIZE).view(torch.float32), seed))
        x.grad_fn.register_hook(
            lambda saved, _, seed=seed: found.append(
                is_marked(saved[0], seed) and not on_host(saved[0])
            )
        )
    x.sum().backward()
    assert found == [True] * TOO_LONG
    assert_spilled()


def test_layers_on_side_streams():
    start()
    chain, streams = Chain(), [torch.cuda.Stream() for _ in range(3)]
    for _ in range(2):
        x = source()
        for stream in streams * 6:
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                x = chain(x, 3)
            torch.cuda.current_stream().wait_stream(stream)
        x.sum().backward()
    chain.assert_spilled_well()


def test_work_that_another_stream_has_queued_is_waited_for():
    """The program counts on autograd to keep the tensor alive, and declares nothing."""
    start()
    side, pattern, read = torch.cuda.Stream(), mark(empty(SIZE), 77), empty(SIZE)
    x = source().exp()
    side.wait_stream(torch.cuda.current_stream())
    hold(side)
    with torch.cuda.stream(side):
        x.data.view(torch.uint8).copy_(pattern)
        read.copy_(x.data.view(torch.uint8))
    for _ in range(TOO_LONG):
        x = x.exp()
        x.data.view(torch.uint8)[:64].copy_(pattern[:64])
    saved = nodes_of(x)[0]._saved_result.data
    torch.cuda.synchronize()
    assert on_host(saved) and is_marked(saved, 77) and is_marked(read, 77)
    assert_spilled()


def test_threads_train_side_by_side():
    start()
    chains = [Chain() for _ in range(3)]

    def run(chain):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                chain.step(30)

    torch.cuda.init()
    threads = [threading.Thread(target=run, args=(chain,)) for chain in chains]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for chain in chains:  # Another thread may take the room that was just made.
        assert chain.uses == 90 and not any("lost" in fault for fault in chain.faults)
    assert spill_stats().evicted > 10 * stats()["overflowed_bytes"] >= 0
    assert stats()["live_bytes"] == 0
    assert_sound()


@simulator_only
def test_each_device_spills_its_own():
    need_two_devices()
    start()
    chain = Chain()
    chain(chain(source()).to("cuda:1")).sum().backward()
    chain.assert_spilled_well()
    assert spill_stats(1).returned == spill_stats(1).evicted > 0


def capture(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph


def test_nothing_moves_during_a_capture():
    start()
    chain = Chain()
    x, before = chain(source()), []
    with pytest.raises(torch.OutOfMemoryError):  # PyTorch allocates just before the capture begins.
        capture(lambda: (before.append(spill_stats()), empty(100 * MIB)))
    assert [spill_stats()] == before
    x.sum().backward()
    assert not any("lost" in fault for fault in chain.faults) and chain.uses == TOO_LONG
    assert_sound()


@pytest.mark.parametrize("reason", ["graph", "MemPool", "external stream", "record_stream"])
def test_a_block_stays_whose_address_something_else_may_have(reason):
    start()
    x, kept, copy = source(), [], empty(SIZE)
    if reason == "MemPool":
        kept.append(torch.cuda.MemPool())
        scope = torch.cuda.use_mem_pool(kept[0])
    else:
        scope = torch.cuda.stream(external_stream() if reason == "external stream" else None)
    with scope:
        x = x.exp()
    torch.cuda.synchronize()
    if reason == "graph":
        kept.append(capture(lambda: copy.copy_(x.data.view(torch.uint8))))
    if reason == "record_stream":
        x.record_stream(external_stream())
    address, x = x.data_ptr(), x * 2
    x = Chain()(x)
    assert nodes_of(x)[0]._saved_result.data_ptr() == address
    assert_spilled()


def test_a_request_of_a_mempool_or_another_framework_evicts():
    start()
    chain = Chain()
    loss = chain(source(), 26).sum()
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        assert not on_host(empty(64 * MIB))
    del pool
    block = unfrag.allocator(0).allocate(128 * MIB)
    block.free()
    loss.backward()
    chain.assert_spilled_well()
