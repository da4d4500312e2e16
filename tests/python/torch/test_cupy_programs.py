"""Unchanged CuPy programs. On the simulator, copies and memsets stand in for their kernels."""

import os
from pathlib import Path
from unittest import mock

import pytest
import torch
from harness import KERNELS_RUN, MIB, empty, hold

import unfrag
from unfrag import _native


def start():
    if not KERNELS_RUN:
        # That module looks for the simulated runtime beside unfrag's library.
        with mock.patch.object(_native, "library_path", lambda: Path(os.environ["LD_PRELOAD"])):
            pytest.importorskip("tests.python.package.simulated_runtime")
    cupy = pytest.importorskip("cupy")
    assert unfrag.cupy.install()
    # Loading a kernel may wait for the device, so each is loaded first.
    fill(copy(fill(cupy.empty(MIB, cupy.uint8), 1)), 1)
    hold(torch.cuda.current_stream())
    cupy.cuda.Device().synchronize()
    return cupy


def fill(array, value):
    array.fill(value) if KERNELS_RUN else array.data.memset_async(value, array.nbytes)
    return array


def copy(array):
    if KERNELS_RUN:
        return array * 1
    result = type(array)(array.shape, array.dtype)
    result.data.copy_from_device_async(array.data, array.nbytes)
    return result


def keep_busy(stream):
    for _ in range(5):
        hold(torch.cuda.ExternalStream(stream.ptr))


def test_an_array_does_not_go_to_another_stream_while_it_is_read():
    cupy = start()
    reader, writer = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    source = fill(cupy.empty(64 * MIB, cupy.uint8), 1)
    cupy.cuda.Device().synchronize()

    keep_busy(reader)
    with reader:
        result = copy(source)
    del source
    cupy.cuda.Stream.null.synchronize()
    with writer:
        fill(cupy.empty(64 * MIB, cupy.uint8), 7)
    writer.synchronize()
    cupy.cuda.Device().synchronize()
    assert (result.get() == 1).all()


def test_a_free_does_not_make_one_stream_wait_for_another():
    cupy = start()
    slow, quick = cupy.cuda.Stream(), cupy.cuda.Stream()  # Both block on the default stream.
    unrelated, output = cupy.empty(4096, cupy.uint8), cupy.empty(4096, cupy.uint8)
    keep_busy(slow)
    del unrelated
    with quick:
        fill(output, 1)
    quick.synchronize()
    assert not slow.done


def test_a_capture_may_make_temporaries():
    cupy = start()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        source = fill(cupy.empty(4 * MIB, cupy.uint8), 1)
        stream.begin_capture()
        result = copy(copy(source))
        graph = stream.end_capture()
        fill(source, 3)
        graph.launch(stream)
        stream.synchronize()
        assert (result.get() == 3).all()


def test_the_default_pool_limits_counts_and_gives_back():
    cupy = start()
    _tensor, pool = empty(1), cupy.get_default_memory_pool()
    pool.set_limit(size=1024 * MIB)
    cupy.empty(512 * MIB, cupy.uint8)
    array = cupy.empty(768 * MIB, cupy.uint8)
    assert pool.used_bytes() == array.nbytes <= torch.cuda.memory_reserved()
    del array
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(1536 * MIB, cupy.uint8)
    pool.free_all_blocks()
    assert pool.total_bytes() == 0 and torch.cuda.memory_reserved() <= 2 * MIB
