import ctypes
import threading

import pytest
import torch
from harness import GIB, MIB, empty, is_marked, mark, set_capacity

import unfrag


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
        assert by_pool[inner.id]["all"]["current"] == 32 * MIB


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


def test_a_pools_own_allocator_is_honoured():
    driver = ctypes.CDLL("libcuda.so.1")
    segments = {}

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    def allocate(size, device, stream):
        address = ctypes.c_uint64()
        driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size))
        segments[address.value] = size
        return address.value

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    def free(address, size, device, stream):
        driver.cuMemFree_v2(ctypes.c_uint64(address))
        del segments[address]

    ordinary = mark(empty(16 * MIB), 1)
    callbacks = (ctypes.cast(function, ctypes.c_void_p).value for function in (allocate, free))
    pool = torch.cuda.MemPool(torch._C._cuda_customAllocator(*callbacks))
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
    segments = [
        (one["address"], one["total_size"], one["is_expandable"]) for one in pool.snapshot()
    ]
    assert sorted(segments) == sorted(mappings)
    assert unfrag.allocator(0).stats()["dedicated_bytes"] >= 100 * MIB + 4096
    with pytest.raises(unfrag.FailedPreconditionError, match="dedicated"):
        unfrag.torch.sleep(pool)

    del tensor, tensors
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0
