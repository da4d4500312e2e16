"""Growable tensors, and pools that sleep."""

import os
import warnings

import pytest
import torch
import torch.distributed as dist
from harness import GIB, MIB, empty, hold, is_marked, mark, set_capacity
from torch.testing._internal.distributed.fake_pg import FakeStore

import unfrag.torch


def test_a_kv_cache_grows_to_nine_tenths_of_a_fragmented_device():
    set_capacity(2 * GIB)
    survivors = [mark(empty(32 * MIB), 99) for _ in range(62)][::16]
    cache = unfrag.torch.GrowableTensor((4096, 8, 2**16), dtype=torch.bfloat16)  # 1 MiB a row.
    address = cache.resize(1).data_ptr()
    steps = range(100, 1901, 100)
    for rows in steps:
        passing = empty(12 * MIB)
        mark(cache.resize(rows)[-1], rows)
        del passing

    assert cache.tensor.shape == (1900, 8, 2**16) and cache.tensor.data_ptr() == address
    assert torch.cuda.memory_allocated() == 1900 * MIB + 4 * 32 * MIB
    assert all(is_marked(cache.tensor[rows - 1], rows) for rows in steps)
    assert all(is_marked(tensor, 99) for tensor in survivors)

    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\."):
        cache.resize(2000)
    assert len(cache.tensor) == 1900
    cache.resize(100)
    assert is_marked(mark(empty(GIB), 1), 1) and is_marked(cache.tensor[99], 100)


def test_a_view_keeps_a_growable_tensors_memory():
    view = mark(unfrag.torch.GrowableTensor((64, MIB), dtype=torch.uint8).resize(32), 1)
    torch.cuda.empty_cache()
    assert is_marked(view, 1) and torch.cuda.memory_allocated() == 32 * MIB
    del view
    torch.cuda.empty_cache()
    assert torch.cuda.memory_allocated() == torch.cuda.memory_reserved() == 0


@pytest.mark.not_installed
def test_record_stream_covers_a_growable_tensor():
    unfrag.torch.install(reuse="declared_streams")
    rows, reader = unfrag.torch.GrowableTensor((64, MIB)), torch.cuda.Stream()
    rows.resize(8).record_stream(reader)
    hold(reader)
    assert rows.resize(0).shape == (0, MIB)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0 and reader.query()


def test_bad_shapes_rows_and_devices_are_refused():
    for shape, device in [((), "cuda"), ((4, 0), "cuda"), ((4,), "cpu")]:
        with pytest.raises(unfrag.InvalidArgumentError):
            unfrag.torch.GrowableTensor(shape, device=device)
    for rows in (-1, 5):
        with pytest.raises(unfrag.InvalidArgumentError, match="from 0 to 4"):
            unfrag.torch.GrowableTensor((4,)).resize(rows)


def load_model(seed):
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, device="cuda") for _ in range(3)))
    for parameter in model.parameters():
        mark(parameter.data, seed)
    return model, pool


def is_intact(model, seed):
    return all(is_marked(parameter.data, seed) for parameter in model.parameters())


def test_one_model_sleeps_while_another_runs_in_its_memory():
    set_capacity(320 * MIB)
    first, first_pool = load_model(1)
    unfrag.torch.sleep(first_pool)
    assert torch.cuda.memory_reserved() == 0

    second, second_pool = load_model(2)
    second(torch.empty(8, 4096, device="cuda"))
    with pytest.raises(unfrag.OutOfMemoryError):
        unfrag.torch.wake(first_pool)
    assert is_intact(second, 2)

    unfrag.torch.sleep(second_pool, keep=False)
    del second
    unfrag.torch.wake(first_pool)
    assert is_intact(first, 1)


def capture_a_copy():
    pool, graph = torch.cuda.MemPool(), torch.cuda.CUDAGraph()
    with torch.cuda.use_mem_pool(pool):
        weights = mark(empty(32 * MIB), 1)
    with torch.cuda.graph(graph):
        result = weights.clone().clone()
    return pool, graph, weights, result


def test_a_graph_replays_after_its_pools_have_slept():
    pool, graph, _weights, result = capture_a_copy()
    unfrag.torch.sleep(pool)
    unfrag.torch.sleep(graph.pool(), keep=False)
    assert torch.cuda.memory_reserved() <= 2 * MIB  # PyTorch keeps the graph's seed.
    other = mark(empty(128 * MIB), 2)
    unfrag.torch.wake(graph.pool())
    unfrag.torch.wake(pool)
    graph.replay()
    assert is_marked(result, 1) and is_marked(other, 2)


def test_sleep_warns_if_nccl_may_have_registered_captured_buffers():
    def sleep_warns():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            unfrag.torch.sleep(pool)
        unfrag.torch.wake(pool)
        return any("NCCL_GRAPH_REGISTER=0" in str(warning.message) for warning in caught)

    os.environ.pop("NCCL_GRAPH_REGISTER", None)
    pool, *_kept = capture_a_copy()
    assert not sleep_warns()
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    assert not sleep_warns()
    dist.get_backend_config = lambda: "cpu:gloo,cuda:nccl"  # NCCL cannot start on the simulator.
    assert sleep_warns()
    os.environ["NCCL_GRAPH_REGISTER"] = "0"
    assert not sleep_warns()


def test_a_sleeping_or_unknown_pool_says_so():
    pool = torch.cuda.MemPool()
    unfrag.torch.sleep(pool)
    with torch.cuda.use_mem_pool(pool), pytest.raises(RuntimeError, match="sleep"):
        empty(MIB)
    for unknown in [(0, 0), (7, 7), "weights"]:
        with pytest.raises(unfrag.InvalidArgumentError):
            unfrag.torch.sleep(unknown)
