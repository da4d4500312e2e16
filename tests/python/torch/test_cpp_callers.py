"""The calls of cuDNN and of the NCCL backend, made by an extension in their place."""

import ctypes
import subprocess
from pathlib import Path

import pytest
import torch
from harness import GIB, MIB, empty, set_capacity, simulator_only

import unfrag.torch
from unfrag.torch._build import compiler_flags


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    library = tmp_path_factory.mktemp("extension") / "extension.so"
    source = Path(__file__).with_name("extension.cpp")
    link = ["-shared", "-fPIC", f"-L{Path(torch.__file__).parent / 'lib'}", "-lc10", "-lc10_cuda"]
    subprocess.run(["c++", *compiler_flags(), source, *link, "-o", library], check=True)
    loaded = ctypes.CDLL(str(library))
    loaded.largest_workspace.restype = ctypes.c_size_t
    loaded.new_stream.restype = ctypes.c_void_p
    return loaded


def track_segments(extension):
    segments = {}

    @ctypes.CFUNCTYPE(None, ctypes.c_bool, ctypes.c_size_t, ctypes.c_size_t)
    def report(allocated, address, size):
        if allocated:
            segments[address] = size
        else:
            del segments[address]

    torch.cuda.init()
    extension.track_segments(report)
    extension.kept_alive = report
    return segments


def test_the_workspace_offered_to_cudnn_can_be_allocated(extension):
    set_capacity(GIB)
    tensors = [empty(32 * MIB) for _ in range(30)]
    del tensors[::2]
    size = extension.largest_workspace()
    assert size >= 512 * MIB
    assert empty(size).nbytes == size


def test_a_tracker_hears_of_each_dedicated_tensor(extension):
    segments, pool = track_segments(extension), torch.cuda.MemPool(no_split=True)
    with torch.cuda.use_mem_pool(pool):
        tensor = empty(100 * MIB)
    empty(100 * MIB)
    assert segments == {tensor.data_ptr(): 100 * MIB}
    del tensor
    assert not segments


def test_a_pool_that_nccl_has_registered_keeps_its_pages(extension):
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = empty(32 * MIB)
    track_segments(extension)
    registered = [(segment["address"], segment["total_size"]) for segment in pool.snapshot()]
    assert registered == [(tensor.data_ptr(), 32 * MIB)]

    del tensor
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 32 * MIB
    with pytest.raises(unfrag.FailedPreconditionError, match="regist"):
        unfrag.torch.sleep(pool)
    del pool
    assert torch.cuda.memory_reserved() == 0


@simulator_only
def test_an_undeclared_use_is_protected_on_a_stream_that_cpp_code_made(extension):
    tensor, driver = empty(32 * MIB), ctypes.CDLL("libcuda.so.1")
    stream, address = ctypes.c_void_p(extension.new_stream()), ctypes.c_uint64(tensor.data_ptr())
    assert driver.cuMemsetD8Async(address, 1, ctypes.c_size_t(MIB), stream) == 0
    del tensor
    torch.cuda.empty_cache()
    assert driver.cuStreamQuery(stream) == 0


def test_a_free_at_exit_does_not_look_at_pytorchs_current_streams(extension):
    empty(1)
    stream = ctypes.c_void_p()
    assert ctypes.CDLL("libcuda.so.1").cuStreamCreate(ctypes.byref(stream), 1) == 0
    extension.free_at_thread_exit(stream)
    # Had it looked, it would have found the stream current, and freed the block at once.
    assert (torch.cuda.memory_allocated(), unfrag.allocator(0).stats()["live_blocks"]) == (0, 1)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0
