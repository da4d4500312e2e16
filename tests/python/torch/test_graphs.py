import contextlib

import pytest
import torch
from harness import (
    GIB,
    KERNELS_RUN,
    MIB,
    SIMULATED,
    empty,
    is_marked,
    mark,
    overlap,
    page_of,
    set_capacity,
    simulator_only,
)
from torch._inductor import cudagraph_trees

import unfrag

SIZE = 32 * MIB


def capture_two_copies(source, **options):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        scratch = source.clone()
        result = scratch.clone()
    return graph, result, scratch.data_ptr()


def test_a_graph_keeps_its_freed_memory_through_remaps_and_trims():
    set_capacity(GIB)
    source = empty(SIZE)
    graph, result, scratch = capture_two_copies(source)
    page = SIMULATED and page_of(scratch)

    others = [empty(SIZE) for _ in range(26)]
    del others[::2]
    before = unfrag.allocator(0).stats()
    others.append(empty(unfrag.allocator(0).largest_allocation() - 64 * MIB))
    after = unfrag.allocator(0).stats()
    # The gaps' chunks have moved, or were traded for others of a smaller size.
    assert sum(after[key] - before[key] for key in ("remapped_bytes", "released_bytes")) > 8 * SIZE
    torch.cuda.empty_cache()
    for tensor in others:
        mark(tensor, 2)

    mark(source, 1)
    graph.replay()
    assert is_marked(result, 1) and all(is_marked(tensor, 2) for tensor in others)
    assert not SIMULATED or page_of(scratch) == page


@simulator_only
def test_a_graphs_memory_returns_only_after_its_last_replay():
    source = empty(SIZE)
    graph, result, scratch = capture_two_copies(source)
    with torch.cuda.stream(torch.Stream()):  # A stream that the allocator never learns of.
        graph.replay()
    del graph, result
    torch.cuda.empty_cache()  # The simulator reports an unmap under the replay.
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    assert page_of(scratch) == 0


def test_graphs_share_a_pool():
    source = empty(SIZE)
    first, result, scratch = capture_two_copies(source)
    second, second_result, second_scratch = capture_two_copies(source, pool=first.pool())
    assert second_scratch == scratch and not overlap(result, second_result)
    del first
    torch.cuda.empty_cache()
    mark(source, 1)
    second.replay()
    assert is_marked(second_result, 1)


def test_a_capture_may_fork_streams_free_older_tensors_and_empty_the_cache():
    source, side = mark(empty(SIZE), 1), torch.cuda.Stream()
    older = empty(SIZE)
    older.record_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        del older
        first = source.clone()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            result = first.clone()
        first.record_stream(side)
        del first
        unrelated = source.clone()
        unrelated[:4096].copy_(source[4096:8192])
        torch.cuda.empty_cache()
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    assert is_marked(result, 1)


def test_running_out_in_a_capture_leaves_it_valid():
    set_capacity(GIB)
    source, graph = mark(empty(SIZE), 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(torch.OutOfMemoryError):
            empty(2 * GIB)
        result = source.clone()
    graph.replay()
    assert is_marked(result, 1)


@pytest.mark.not_installed
def test_the_allocator_recovers_from_a_failed_capture():
    unfrag.torch.install()
    graph = torch.cuda.CUDAGraph()
    with pytest.raises(RuntimeError), torch.cuda.graph(graph):
        empty(SIZE)
        torch.cuda.current_stream().synchronize()
    torch.cuda.set_stream(torch.cuda.default_stream())
    with contextlib.suppress(RuntimeError):  # PyTorch leaves the error for the next launch.
        torch.cuda._sleep(1)
    empty(GIB)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < GIB


def test_a_pool_of_dedicated_blocks_refuses_a_capture():
    pool, graph = torch.cuda.MemPool(no_split=True), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool.id), pytest.raises(RuntimeError, match="dedicated"):
        empty(MIB)


def test_a_checkpoint_brings_a_freed_block_back():
    source, graph = mark(empty(SIZE), 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        first = source.clone()
        second = first.clone()
    pool, address = graph.pool(), first.data_ptr()
    del second
    checkpoint = torch._C._cuda_getCheckpointState(0, pool)
    del first
    torch.cuda.empty_cache()
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, set())

    graph.replay()
    storage = torch._C._construct_storage_from_data_pointer(address, source.device, SIZE)
    torch._C._cuda_setCheckpointPoolState(0, checkpoint, [], [storage._cdata])
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, {address})
    assert not torch._C._cuda_checkPoolLiveAllocations(0, pool, set())
    assert torch._C._has_Standard_Deleter(storage._cdata)

    first = empty(0).set_(storage)
    branch = torch.cuda.CUDAGraph()
    with torch.cuda.graph(branch, pool=pool):
        third = first.clone()
    branch.replay()
    assert not overlap(first, third) and is_marked(third, 1)
    del first, storage
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, {third.data_ptr()})


def test_graph_trees_branch_after_a_replay():
    torch._inductor.config.triton.slow_path_cudagraph_asserts = True

    def graphed(function, outputs, static=()):
        def boxed(inputs):
            (tensor,) = inputs
            inputs.clear()
            return function(tensor)

        options = {"is_backward": False, "is_inference": True, "stack_traces": [None] * outputs}
        return cudagraph_trees.cudagraphify_impl(boxed, [source], static, device_index=0, **options)

    source = empty(SIZE)
    trunk = graphed(lambda tensor: [tensor.clone(), tensor.clone()], 2, static=(0,))
    branches = [graphed(lambda tensor: [tensor.clone().clone()], 1) for _ in range(2)]
    for step, branch in enumerate([0, 0, 0, 1, 1, 1, 0, 1]):
        torch.compiler.cudagraph_mark_step_begin()
        kept, dropped = trunk([mark(source, step)])
        del dropped
        (result,) = branches[branch]([kept])
        assert not overlap(kept, result)
        assert is_marked(kept, step) and is_marked(result, step)
        del kept, result
    assert cudagraph_trees.get_manager(0).debug_checkpointing_counter > 0


@pytest.mark.parametrize("options", [{"backend": "cudagraphs"}, {"mode": "reduce-overhead"}])
def test_torch_compile_trains_with_cuda_graphs(options):
    torch._inductor.config.triton.slow_path_cudagraph_asserts = True
    torch._inductor.config.compile_threads = 1
    if (
        not KERNELS_RUN
    ):  # Triton cannot start without a real driver, and Inductor asks it for a hash.
        torch.utils._triton.triton_hash_with_backend = lambda: "simulated"
    # Products alone, so that Inductor needs no kernel of its own.
    layers = torch.nn.Sequential(*(torch.nn.Linear(512, 512, bias=False) for _ in range(3))).cuda()
    model = torch.compile(layers, **options)
    batch = torch.randn(256, 512, device="cuda")
    reserved = []
    for _ in range(6):
        layers.zero_grad()
        model(batch).backward(batch)
        reserved.append(torch.cuda.memory_reserved())

    manager = cudagraph_trees.get_manager(0)
    (forward,) = manager.get_roots()
    assert forward.num_descendants() == 1 and reserved[-1] == reserved[2]
    if KERNELS_RUN:
        torch.testing.assert_close(model(batch), layers(batch))


def test_a_capture_reuses_a_temporary_once_its_side_stream_has_joined():
    set_capacity(GIB)
    side, sink, graph = torch.cuda.Stream(), empty(SIZE), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(64):
            temporary = sink.clone()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                sink.copy_(temporary)
            temporary.record_stream(side)
            torch.cuda.current_stream().wait_stream(side)
            del temporary
    graph.replay()
    assert torch.cuda.memory_reserved() <= 3 * SIZE
