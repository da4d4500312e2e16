"""Graphs' launches and other libraries' streams use memory without a word to the allocator."""

import ctypes
import random

import pytest
import torch
from harness import (
    GIB,
    MIB,
    empty,
    hold,
    is_marked,
    mark,
    overlap,
    set_capacity,
    simulate,
    simulator_only,
)

SIZE = 64 * MIB


def driver():
    torch.cuda.current_stream().synchronize()  # Gives this thread a context.
    return ctypes.CDLL("libcuda.so.1")


def new_handle():
    handle = ctypes.c_void_p()
    assert driver().cuStreamCreate(ctypes.byref(handle), 1) == 0
    return handle


def read_on_another_librarys_stream(tensor, copy, *, named):
    if named:
        stream = torch.cuda.ExternalStream(new_handle().value)
        hold(stream)
        with torch.cuda.stream(stream):
            copy.copy_(tensor, non_blocking=True)
    else:
        numbers = map(ctypes.c_uint64, (copy.data_ptr(), tensor.data_ptr(), tensor.nbytes))
        assert driver().cuMemcpyDtoDAsync_v2(*numbers, new_handle()) == 0


@pytest.mark.parametrize("named", [True, False], ids=["ExternalStream", "never named"])
@pytest.mark.parametrize("then", ["another stream allocates", "empty_cache"])
def test_a_reader_on_another_librarys_stream_is_not_overtaken(named, then):
    tensor, copy, junk = mark(empty(SIZE), 1), empty(SIZE), mark(empty(SIZE), 2)
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    read_on_another_librarys_stream(tensor, copy, named=named)
    del tensor
    if then == "empty_cache":
        torch.cuda.empty_cache()
    else:
        with torch.cuda.stream(side):
            empty(SIZE).copy_(junk, non_blocking=True)
    torch.cuda.synchronize()
    assert is_marked(copy, 1)


def test_pytorchs_own_streams_still_take_turns():
    for _ in range(8):
        with torch.cuda.stream(torch.cuda.Stream()):
            mark(empty(256 * MIB), 1)
        torch.cuda.synchronize()
    assert torch.cuda.max_memory_reserved() <= 2 * 256 * MIB


def test_a_capture_on_an_external_stream_survives_allocations_on_several_others():
    handle, library, graph = new_handle(), driver(), ctypes.c_void_p()
    torch.cuda.ExternalStream(handle.value)
    streams = [torch.cuda.Stream() for _ in range(3)]
    assert library.cuStreamBeginCapture_v2(handle, 2) == 0  # Relaxed, as CuPy's is.
    for stream in streams:
        with torch.cuda.stream(stream):
            empty(SIZE)
    assert library.cuStreamEndCapture(handle, ctypes.byref(graph)) == 0


def test_another_librarys_capture_on_a_stream_of_pytorchs_keeps_its_scratch_memory():
    side, library, graph = torch.cuda.Stream(), driver(), ctypes.c_void_p()
    handle = ctypes.c_void_p(side.cuda_stream)
    with torch.cuda.stream(side):
        empty(SIZE)  # So that the capture finds it in the cache.
        assert library.cuStreamBeginCapture_v2(handle, 2) == 0
        scratch = empty(SIZE).data_ptr()
        assert library.cuStreamEndCapture(handle, ctypes.byref(graph)) == 0
    torch.cuda.synchronize()
    assert empty(SIZE).data_ptr() != scratch


def test_a_replay_spares_the_output_of_a_graph_that_another_stream_captured():
    scratch_source, output_source = mark(empty(SIZE), 1), mark(empty(SIZE), 2)
    pool, graphs = torch.cuda.graph_pool_handle(), [torch.cuda.CUDAGraph() for _ in range(2)]
    with torch.cuda.graph(graphs[0], pool=pool, stream=torch.cuda.Stream()):
        scratch_source.clone()
    with torch.cuda.graph(graphs[1], pool=pool, stream=torch.cuda.Stream()):
        output = output_source.clone()
    for graph in reversed(graphs):
        graph.replay()
    assert is_marked(output, 2)


def test_a_freed_workspace_stays_with_its_stream_while_a_graph_writes_to_it():
    side, graph, source = torch.cuda.Stream(), torch.cuda.CUDAGraph(), mark(empty(SIZE), 1)
    with torch.cuda.stream(side):
        workspace = empty(SIZE)
    with torch.cuda.graph(graph, stream=side):
        workspace.copy_(source)
    del workspace
    torch.cuda.synchronize()
    tensors = [mark(empty(SIZE), 2) for _ in range(4)]
    graph.replay()
    assert all(is_marked(tensor, 2) for tensor in tensors)


def test_an_external_stream_that_has_joined_a_capture_may_allocate_in_it():
    source, graph = mark(empty(SIZE), 1), torch.cuda.CUDAGraph()
    joined = torch.cuda.ExternalStream(new_handle().value)
    with torch.cuda.graph(graph):
        own = torch.cuda.current_stream()
        first = source.clone()
        joined.wait_stream(own)
        with torch.cuda.stream(joined):
            second = first.clone().clone()
        own.wait_stream(joined)
    graph.replay()
    assert is_marked(second, 1) and not overlap(first, second)


def test_a_deleted_graphs_memory_serves_the_next_request():
    set_capacity(GIB)
    source, graph = empty(MIB), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        empty(700 * MIB)[:MIB].copy_(source)
    graph.replay()
    del graph
    assert is_marked(mark(empty(700 * MIB), 1), 1)


@simulator_only
def test_cached_memory_leaves_libraries_room_for_their_own():
    simulate("capacity=8GiB")
    library, address, draw = driver(), ctypes.c_uint64(), random.Random(1)
    for step in range(12):
        tensors = [empty(draw.randrange(40, 70 + step) * MIB) for _ in range(100)]
        del tensors[::2]
        tensors.append(empty((3000 + 120 * step) * MIB))
        assert library.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(SIZE)) == 0
        assert library.cuMemFree_v2(address) == 0
        del tensors
    assert torch.cuda.max_memory_reserved() > 8 * GIB - 256 * MIB, "the cache never filled it"
