"""The option `overflow`, on a device of 256 MiB."""

import os
import re
import warnings

import pytest
import torch
from harness import MIB, Child, assert_sound, empty, is_marked, mark, set_capacity
from test_streams import external_stream

import unfrag.torch

pytestmark = pytest.mark.not_installed


def start():
    """Returns the list that the warnings go to."""
    unfrag.torch.install(overflow="1GiB")
    set_capacity(256 * MIB)
    warned = []
    warnings.simplefilter("always")
    warnings.showwarning = lambda message, *_: warned.append(str(message))
    return warned


def on_host():
    return unfrag.allocator().stats()["overflow_live_bytes"]


def step(layers):
    """Each layer makes a temporary and keeps an activation, on the way forward and back."""
    activations = []
    for _ in range(layers):
        empty(3 * MIB)
        activations.append(empty(4 * MIB))
    while activations:
        empty(3 * MIB)
        activations.pop()


def test_a_tensor_overflows_with_a_warning_and_the_device_figures_leave_it_out():
    warned = start()
    fitting, overflowed = mark(empty(128 * MIB), 1), mark(empty(300 * MIB), 2)
    assert is_marked(fitting, 1) and is_marked(overflowed, 2) and on_host() == 300 * MIB
    assert len(warned) == 1 and "300.00 MiB did not fit on device 0" in warned[0]
    assert torch.cuda.memory_allocated() == 428 * MIB
    assert torch.cuda.memory_reserved() == 128 * MIB
    assert unfrag.allocator().largest_allocation() <= 128 * MIB

    with pytest.raises(RuntimeError, match="overflowed into host memory"):
        overflowed.untyped_storage()._share_cuda_()
    with pytest.raises(torch.OutOfMemoryError, match="cap"):
        empty(800 * MIB)
    del overflowed
    torch.cuda.empty_cache()
    assert unfrag.allocator().stats()["overflow_bytes"] == 0
    assert_sound()


@pytest.mark.parametrize(
    ("weights", "layers", "second_warning"),
    [
        (64, [100] + [30, 20, 35, 25] * 5, None),
        (64, [60, 60, 60, 30], "most steps overflow"),
        (64, [30, 20, 35, 25] * 5 + [100], None),
        (300, [5, 8], "300.00 MiB stays in host memory"),
    ],
    ids=["first and rare", "most steps", "rare", "stays"],
)
def test_a_second_warning_comes_only_if_overflow_persists(weights, layers, second_warning):
    warned = start()
    kept = empty(weights * MIB)
    for count in (layers * 40)[:80]:
        step(count)
    assert "did not fit" in warned[0] and kept.nbytes
    assert [second_warning in text for text in warned[1:]] == [True] * bool(second_warning)


def test_history_and_snapshots_mark_what_has_overflowed():
    start()
    torch.cuda.memory._record_memory_history(stacks="python")
    tensors = empty(128 * MIB), empty(300 * MIB)
    snapshot = torch.cuda.memory._snapshot()
    history = snapshot["device_traces"][0]
    notes = [entry["user_metadata"] for entry in history if entry["action"] == "alloc"]
    assert notes == ["", "overflowed into host memory"]
    assert sum(entry["size"] for entry in history if entry["action"] == "segment_map") == 128 * MIB
    pools = {segment["address"]: segment["segment_pool_id"] for segment in snapshot["segments"]}
    assert [pools[tensor.data_ptr()] for tensor in tensors] == [(0, 0), (0, 0x686F7374)]


def test_the_lines_that_the_errors_give_to_paste_work():
    def train(setting):
        os.environ["UNFRAG"] = setting
        unfrag.torch.install()
        set_capacity(256 * MIB)
        x = torch.zeros(2 * MIB, device="cuda", requires_grad=True)
        try:
            for _ in range(64):
                x = x.exp()
            x.sum().backward()
        except torch.OutOfMemoryError as error:
            return re.search(r"(?m)^ +UNFRAG=(\S+)$", str(error))[1]
        return "finished"

    assert Child(train, "").result() == "overflow=on"
    assert Child(train, "overflow=on").result() == "finished"
    assert Child(train, Child(train, "overflow=64MiB").result()).result() == "finished"


def test_small_blocks_survive_a_step_that_overflows():
    start()
    weights = empty(200 * MIB)
    for _ in range(3):
        activations = [empty(size) for _ in range(20) for size in [10 * MIB] + [MIB // 2] * 12]
        assert on_host() > 0 and is_marked(mark(activations[-1], 1), 1) and weights.nbytes
        del activations
    assert_sound()


def test_a_batch_size_search_sees_the_device_alone():
    warned = start()

    @unfrag.no_overflow()
    def search(size):
        while True:
            try:
                return empty(size).nbytes
            except torch.OutOfMemoryError:
                size //= 2

    assert search(800 * MIB) == 200 * MIB and not warned
    with pytest.raises(torch.OutOfMemoryError), unfrag.no_overflow():
        empty(300 * MIB)
    assert empty(300 * MIB).nbytes and len(warned) == 1


@pytest.mark.parametrize("kind", ["MemPool", "no_split", "graph", "growable"])
def test_what_a_graph_or_nccl_may_hold_never_overflows(kind):
    warned = start()
    with pytest.raises(torch.OutOfMemoryError):
        if kind == "growable":
            unfrag.torch.GrowableTensor((300, MIB), dtype=torch.uint8).resize(300)
        scope = (
            torch.cuda.graph(torch.cuda.CUDAGraph())
            if kind == "graph"
            else torch.cuda.use_mem_pool(torch.cuda.MemPool(no_split=kind == "no_split"))
        )
        with scope:
            empty(300 * MIB)
    assert unfrag.allocator().stats()["overflowed_bytes"] == 0
    assert not any("overflow" in text for text in warned)


def test_memory_that_only_the_adapter_can_free_keeps_a_tensor_on_the_device():
    warned = start()
    with torch.cuda.stream(external_stream()):
        held_back = empty(200 * MIB)
    del held_back
    tensor = empty(200 * MIB)
    assert on_host() == 0 and torch.cuda.memory_reserved() >= tensor.nbytes and not warned
