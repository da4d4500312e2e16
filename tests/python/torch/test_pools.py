import contextlib
import ctypes
import threading

import pytest
import torch
from harness import (
    GIB,
    MIB,
    empty,
    hold,
    is_marked,
    mark,
    need_two_devices,
    set_capacity,
    simulator_only,
)

import unfrag

segments = {}  # What the pools' own allocator has given out.


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
def allocate(size, device, stream):
    address = ctypes.c_uint64()
    if ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)):
        return None
    segments[address.value] = size
    return address.value


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
def free(address, size, device, stream):
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuCtxSynchronize()
    driver.cuMemFree_v2(ctypes.c_uint64(address))
    del segments[address]


def own_pool():
    callbacks = (ctypes.cast(function, ctypes.c_void_p).value for function in (allocate, free))
    return torch.cuda.MemPool(torch._C._cuda_customAllocator(*callbacks))


KINDS = {
    "plain": torch.cuda.MemPool,
    "own": own_pool,
    "no_split": lambda: torch.cuda.MemPool(no_split=True),
}
each_kind = pytest.mark.parametrize("new_pool", KINDS.values(), ids=KINDS)


def assert_nothing_is_held():
    torch.cuda.empty_cache()
    devices = range(torch.cuda.device_count())
    assert not segments and not any(map(torch.cuda.memory_reserved, devices))


def live_addresses(pool):
    blocks = [block for segment in pool.snapshot() for block in segment["blocks"]]
    return {block["address"] for block in blocks if block["state"] == "active_allocated"}


def test_a_pool_takes_this_threads_allocations_and_nests():
    outer, inner = torch.cuda.MemPool(), torch.cuda.MemPool()
    others = []
    with torch.cuda.use_mem_pool(outer):
        assert outer.use_count() == 2
        first = empty(MIB)
        with torch.cuda.use_mem_pool(inner):
            second = empty(20 * MIB)
        thread = threading.Thread(target=lambda: others.append(empty(MIB)))
        thread.start()
        thread.join()
    others.append(empty(MIB))
    assert outer.use_count() == 1 and len(others) == 2
    assert live_addresses(outer) == {first.data_ptr()}
    assert live_addresses(inner) == {second.data_ptr()}

    by_pool = torch.cuda.memory_stats_as_nested_dict().get("reserved_bytes_by_private_pools")
    if by_pool is not None:
        assert by_pool[inner.id]["all"]["current"] == 20 * MIB


def test_tensors_outlive_their_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = mark(empty(16 * MIB), 1)
        empty(64 * MIB)
    del pool
    assert is_marked(tensor, 1) and torch.cuda.memory_reserved() == 16 * MIB
    del tensor
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def test_a_pool_strands_no_memory():
    set_capacity(GIB)
    pool = torch.cuda.MemPool()
    empty(800 * MIB)
    with torch.cuda.use_mem_pool(pool):
        for size in (600 * MIB, 700 * MIB):
            mark(empty(size), 1)
    assert is_marked(mark(empty(900 * MIB), 2), 2)


def test_deleting_a_pool_gives_back_its_memory_and_no_other():
    empty(GIB)
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        empty(MIB)
    del pool
    assert GIB - 16 * MIB <= torch.cuda.memory_reserved() <= GIB


def test_a_pools_own_allocator_is_honoured():
    ordinary = mark(empty(16 * MIB), 1)
    pool = own_pool()
    with torch.cuda.use_mem_pool(pool):
        tensor = mark(empty(20 * MIB), 1)
    tensor.record_stream(torch.cuda.Stream())

    assert segments == {tensor.data_ptr(): 20 * MIB} and is_marked(tensor, 1)
    assert live_addresses(pool) == {tensor.data_ptr()}
    assert torch.cuda.memory_allocated() == torch.cuda.memory_reserved() == 36 * MIB
    with pytest.raises(unfrag.FailedPreconditionError, match="its own allocator"):
        unfrag.torch.sleep(pool)
    del tensor, pool
    torch.cuda.empty_cache()
    assert not segments and torch.cuda.memory_reserved() == ordinary.nbytes


def test_a_no_split_pool_gives_each_tensor_one_handle_as_nccl_needs():
    pool = torch.cuda.MemPool(no_split=True)
    with torch.cuda.use_mem_pool(pool):
        tensors = [mark(empty(size), 1) for size in (100 * MIB, 4096)]

    driver = ctypes.CDLL("libcuda.so.1")
    mappings = []
    for tensor in tensors:
        start, size = ctypes.c_uint64(), ctypes.c_size_t()
        last_byte = ctypes.c_uint64(tensor.data_ptr() + tensor.nbytes - 1)
        status = driver.cuMemGetAddressRange_v2(ctypes.byref(start), ctypes.byref(size), last_byte)
        assert (status, start.value) == (0, tensor.data_ptr())
        mappings.append((start.value, size.value, False))
    listed = [(one["address"], one["total_size"], one["is_expandable"]) for one in pool.snapshot()]
    assert sorted(listed) == sorted(mappings)
    assert unfrag.allocator(0).stats()["dedicated_bytes"] >= 100 * MIB + 4096
    with pytest.raises(unfrag.FailedPreconditionError, match="dedicated"):
        unfrag.torch.sleep(pool)

    del tensor, tensors
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


@each_kind
@pytest.mark.parametrize("new_outer", KINDS.values(), ids=KINDS)
def test_a_temporary_pool_dies_inside_another(new_outer, new_pool):
    with torch.cuda.use_mem_pool(new_outer()):
        with torch.cuda.use_mem_pool(new_pool()):
            inner = mark(empty(MIB), 1)
            empty(40 * MIB)
        outer = mark(empty(MIB), 2)
    assert is_marked(inner, 1) and is_marked(outer, 2)
    del inner, outer
    assert_nothing_is_held()


@each_kind
def test_one_pool_is_entered_again_and_by_another_thread(new_pool):
    pool, tensors = new_pool(), []

    def use():
        with torch.cuda.use_mem_pool(pool):
            tensors.append(empty(MIB))

    with torch.cuda.use_mem_pool(pool):
        use()
        thread = threading.Thread(target=use)
        thread.start()
        thread.join()
        tensors.append(empty(MIB))
    assert len(tensors) == 3 and live_addresses(pool) == {one.data_ptr() for one in tensors}


@each_kind
def test_a_pool_serves_a_second_device(new_pool):
    if new_pool is own_pool and hasattr(torch.cuda.memory, "_check_mem_pool_device"):
        pytest.skip("this PyTorch refuses that itself")
    need_two_devices()
    pool, tensors = new_pool(), []
    for _ in range(2):
        with torch.cuda.use_mem_pool(pool, device=1):
            tensors.append(mark(empty(20 * MIB, "cuda:1"), 1))
    assert live_addresses(pool) == {one.data_ptr() for one in tensors}
    assert len(segments) == (2 if new_pool is own_pool else 0)
    del pool
    assert all(is_marked(one, 1) for one in tensors)
    del tensors
    assert_nothing_is_held()


@each_kind
def test_a_pool_and_its_tensor_die_during_a_capture(new_pool):
    pool, source, graph = new_pool(), mark(empty(MIB), 1), torch.cuda.CUDAGraph()
    with torch.cuda.use_mem_pool(pool):
        tensor = empty(20 * MIB)
    tensor.record_stream(torch.cuda.Stream())
    with torch.cuda.graph(graph):
        del tensor, pool
        copy = source.clone()
    graph.replay()
    assert is_marked(copy, 1)
    del source, copy, graph
    assert_nothing_is_held()


@pytest.mark.parametrize("new_pool", [torch.cuda.MemPool, own_pool], ids=["plain", "own"])
@pytest.mark.parametrize("nesting", ["capture inside", "pool inside", "on a fork", "its pool"])
def test_pools_and_captures_nest(new_pool, nesting):
    pool, source, graph = new_pool(), mark(empty(MIB), 1), torch.cuda.CUDAGraph()

    @contextlib.contextmanager
    def fork():
        main, side = torch.cuda.current_stream(), torch.cuda.Stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            yield
        main.wait_stream(side)

    capture = torch.cuda.graph(graph, pool=pool.id if nesting == "its pool" else None)
    routing = torch.cuda.use_mem_pool(pool)
    scopes = {
        "capture inside": [routing, capture],
        "pool inside": [capture, routing],
        "on a fork": [capture, fork(), routing],
        "its pool": [routing, capture],
    }
    with contextlib.ExitStack() as stack:
        for scope in scopes[nesting]:
            stack.enter_context(scope)
        copy = source.clone()
    assert (copy.data_ptr() in live_addresses(pool)) == (nesting != "capture inside")
    graph.replay()
    assert is_marked(copy, 1)
    del source, copy, graph, capture, routing, scopes, scope, pool
    assert_nothing_is_held()


def test_a_graph_pool_handle_serves_again_after_its_graphs_have_gone():
    handle, source, copies = torch.cuda.graph_pool_handle(), mark(empty(MIB), 1), []
    for _ in range(3):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=handle):
            copies.append(source.clone())
        graph.replay()
        del graph
    assert all(is_marked(copy, 1) for copy in copies)


@simulator_only
def test_a_pools_own_allocator_gets_the_memory_that_unfrag_has_cached():
    set_capacity(GIB)
    pool = own_pool()
    empty(800 * MIB)
    with torch.cuda.use_mem_pool(pool):
        tensor = mark(empty(600 * MIB), 1)
        assert unfrag.allocator(0).stats()["physical_bytes"] >= 300 * MIB
        assert torch.cuda.memory_stats()["num_ooms"] == 0
        with pytest.raises(torch.OutOfMemoryError):
            empty(600 * MIB)
    assert is_marked(tensor, 1) and pool.use_count() == 1


def test_record_stream_holds_back_a_block_of_a_pools_own_allocator_and_no_longer():
    pool, reader = own_pool(), torch.cuda.Stream()
    with torch.cuda.use_mem_pool(pool):
        tensor = empty(20 * MIB)
        address = tensor.data_ptr()
        hold(reader)
        tensor.record_stream(reader)
        del tensor
        other = empty(20 * MIB)
        assert other.data_ptr() != address
        reader.synchronize()
        assert empty(20 * MIB).data_ptr() == address
