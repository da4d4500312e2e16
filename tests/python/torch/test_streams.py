"""The simulator reports any two accesses to the same bytes that the streams leave unordered."""

import ctypes

import pytest
import torch
from harness import (
    GIB,
    MIB,
    counter,
    empty,
    hold,
    is_marked,
    mark,
    need_two_devices,
    set_capacity,
    simulator_only,
    with_stock,
    with_unfrag,
)

import unfrag

SIZE = 32 * MIB


def write_over_all_free_memory(stream):
    """Fills the capacity from `stream`, so that it must take any block that was freed."""
    junk = torch.zeros(4096, dtype=torch.uint8, device="cuda:0")
    with torch.cuda.stream(stream):
        stream.wait_event(torch.cuda.default_stream(0).record_event())
        tensors = []
        with pytest.raises(torch.OutOfMemoryError):
            while True:
                tensors.append(empty(SIZE, "cuda:0"))
                tensors[-1][:4096].copy_(junk, non_blocking=True)
    assert tensors
    torch.cuda.synchronize(0)


def read_slowly(tensor, copy, stream):
    hold(stream)
    with torch.cuda.stream(stream):
        copy.copy_(tensor, non_blocking=True)


def test_record_stream_protects_a_block_from_its_own_stream():
    set_capacity(256 * MIB)
    tensor, copy, reader = mark(empty(SIZE), 1), empty(SIZE), torch.cuda.Stream()
    read_slowly(tensor, copy, reader)
    tensor.record_stream(reader)
    del tensor
    write_over_all_free_memory(torch.cuda.default_stream())
    assert is_marked(copy, 1)


@pytest.mark.parametrize("then", ["reuse", "trim"])
def test_an_undeclared_use_is_protected_from_other_streams_and_from_unmapping(then):
    set_capacity(256 * MIB)
    owner, reader, writer = (torch.cuda.Stream() for _ in range(3))
    copy = empty(SIZE)
    with torch.cuda.stream(owner):
        tensor = mark(empty(SIZE), 1)
    read_slowly(tensor, copy, reader)  # This stream never allocates or frees.
    del tensor
    if then == "reuse":
        write_over_all_free_memory(writer)
    torch.cuda.empty_cache()
    torch.cuda.synchronize()
    assert is_marked(copy, 1)


@pytest.mark.parametrize("priority", [0, -1, -3])
@pytest.mark.parametrize(("earlier", "later"), [(0, 1), (3, 5), (1, 32), (40, 1)])
def test_an_undeclared_use_is_protected_on_a_stream_that_unfrag_never_saw(priority, earlier, later):
    for _ in range(earlier):
        torch.cuda.Stream(priority=priority)
    empty(1)
    tensor, copy = mark(empty(SIZE), 1), empty(SIZE)
    torch.cuda.synchronize()
    reader = [torch.Stream("cuda", priority=priority) for _ in range(later)][-2:][0]
    with reader:
        torch.cuda._sleep(200_000_000)
        copy.copy_(tensor, non_blocking=True)
    del tensor
    torch.cuda.empty_cache()
    assert reader.query(), "the block was unmapped before the stream had finished"
    assert is_marked(copy, 1)


@simulator_only
def test_a_program_on_one_stream_is_given_no_others():
    mark(empty(SIZE), 1)
    torch.cuda.empty_cache()
    assert counter("cuStreamCreate") == 0


@simulator_only
def test_only_the_streams_that_pytorch_has_handed_out_are_polled():
    def calls_to_trim():
        empty(SIZE)
        before = counter("calls")
        torch.cuda.empty_cache()
        return counter("calls") - before

    calls_to_trim()
    alone = calls_to_trim()
    first = torch.cuda.Stream()
    assert calls_to_trim() < alone + 32, "there are 32 streams of each priority"
    assert torch.cuda.Stream().stream_id == first.stream_id + 32, "the turn has changed"


def test_streams_share_their_free_memory():
    for _ in range(16):
        with torch.cuda.stream(torch.cuda.Stream()):
            mark(empty(GIB), 1)
        torch.cuda.synchronize()
    assert torch.cuda.max_memory_reserved() == GIB


def calls_in_a_warm_loop(stream):
    with torch.cuda.stream(stream):
        empty(1000)
        before = counter("calls")
        for _ in range(1000):
            empty(1000)
        return counter("calls") - before


@simulator_only
@pytest.mark.not_installed
def test_a_warm_loop_adds_no_driver_call_to_pytorchs_own():
    def calls():
        return calls_in_a_warm_loop(torch.cuda.default_stream())

    assert with_unfrag(calls) == with_stock(calls)


@simulator_only
@pytest.mark.not_installed
def test_on_a_side_stream_it_only_asks_whether_another_library_captures():
    def calls():
        return calls_in_a_warm_loop(torch.cuda.Stream())

    assert with_unfrag(calls) == with_stock(calls) + 1000


def external_stream():
    torch.cuda.current_stream().synchronize()  # Gives this thread a context.
    handle = ctypes.c_void_p()
    assert ctypes.CDLL("libcuda.so.1").cuStreamCreate(ctypes.byref(handle), 1) == 0
    return torch.cuda.ExternalStream(handle.value)


def destroy(stream):
    handle = ctypes.c_void_p(stream.cuda_stream)
    assert ctypes.CDLL("libcuda.so.1").cuStreamDestroy_v2(handle) == 0


def test_a_tensor_may_outlive_its_external_stream():
    set_capacity(256 * MIB)
    stream, copy = external_stream(), empty(SIZE)
    with torch.cuda.stream(stream):
        tensor = mark(empty(SIZE), 1)
    read_slowly(tensor, copy, stream)
    destroy(stream)
    del tensor
    write_over_all_free_memory(torch.cuda.Stream())
    assert is_marked(copy, 1)
    assert unfrag.allocator(0).stats()["live_bytes"] == SIZE


def test_an_external_stream_reuses_blocks_that_were_freed_elsewhere():
    stream = external_stream()
    for _ in range(10):
        with torch.cuda.stream(stream):
            tensor = empty(SIZE)
        del tensor
    assert torch.cuda.max_memory_reserved() == SIZE


def test_a_graphs_output_is_protected_on_the_external_stream_that_captured_it():
    stream, source, copy = external_stream(), mark(empty(SIZE), 1), empty(SIZE)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        output = source.clone()
    graph.replay()
    torch.cuda.synchronize()
    del graph
    read_slowly(output, copy, stream)
    with torch.cuda.stream(stream):
        del output
    torch.cuda.empty_cache()
    torch.cuda.synchronize()
    assert is_marked(copy, 1)


@pytest.mark.parametrize("peers", ["yes", "no"])
def test_copies_between_devices_cover_new_and_remapped_memory(peers):
    need_two_devices(f"peers={peers}")
    source = mark(empty(SIZE, "cuda:0"), 1)
    assert is_marked(source.to("cuda:1"), 1)

    tensors = [empty(SIZE, "cuda:1") for _ in range(8)]
    del tensors[::2]
    target = empty(4 * SIZE, "cuda:1")
    assert unfrag.allocator(1).stats()["remapped_bytes"] > 0
    for part in target.chunk(4):
        assert is_marked(part.copy_(source), 1)
    assert torch.cuda.memory_allocated(0) == SIZE and torch.cuda.memory_allocated(1) == 8 * SIZE


@pytest.mark.parametrize("kind", ["default", "side"])
def test_record_stream_takes_another_devices_stream(kind):
    need_two_devices()
    tensor = empty(SIZE, "cuda:0")
    reader = torch.cuda.default_stream(1) if kind == "default" else torch.cuda.Stream(1)
    hold(reader)
    tensor.record_stream(reader)
    del tensor
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved(0) == 0
    assert reader.query(), "the block was unmapped before the other device had finished"
