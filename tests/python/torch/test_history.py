import pickle
import time

import pytest
import torch
from harness import GIB, MIB, empty, set_budget
from torch.cuda import _memory_viz

import unfrag


def make_activations():
    return empty(20 * MIB)


def record_a_remap():
    set_budget(GIB // 2)
    earlier = empty(MIB)
    torch.cuda.memory._record_memory_history(stacks="python")
    tensors = [empty(32 * MIB) for _ in range(12)]
    del tensors[::2]
    tensors += [empty(256 * MIB), make_activations()]
    with pytest.raises(torch.OutOfMemoryError):
        empty(GIB)
    del tensors[0]
    torch.cuda.empty_cache()
    assert unfrag.allocator(0).stats()["remapped_bytes"] > 0
    return [earlier, *tensors]


def pages(address, size):
    return set(range(address, address + size, 2 * MIB))


def test_a_snapshot_accounts_for_every_byte_and_has_stacks():
    tensors = record_a_remap()
    segments = torch.cuda.memory._snapshot()["segments"]
    assert sum(segment["total_size"] for segment in segments) == torch.cuda.memory_reserved()
    live = {}
    for segment in segments:
        assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
        live |= {b["address"]: b for b in segment["blocks"] if b["state"] == "active_allocated"}
    assert {at: block["requested_size"] for at, block in live.items()} == {
        tensor.data_ptr(): tensor.nbytes for tensor in tensors
    }
    frames = live[tensors[-1].data_ptr()]["frames"]
    assert [frame["name"] for frame in frames[:2]] == ["empty", "make_activations"]


def test_the_history_leads_to_the_snapshot():
    """PyTorch's viewer undoes the entries one by one, and breaks if they do not fit."""
    began = time.time()
    earlier, *_ = record_a_remap()
    snapshot = torch.cuda.memory._snapshot()
    mapped, live = set(), set()
    for segment in snapshot["segments"]:
        mapped |= pages(segment["address"], segment["total_size"])
        live |= {b["address"] for b in segment["blocks"] if b["state"] == "active_allocated"}

    entries = snapshot["device_traces"][0]
    for entry in reversed(entries):
        action, address = entry["action"], entry.get("addr")
        if action == "alloc":
            assert address - address % (2 * MIB) in mapped
            live.remove(address)
        elif action == "free_completed":
            assert address not in live
            live.add(address)
        elif action == "segment_map":
            assert pages(address, entry["size"]) <= mapped
            mapped -= pages(address, entry["size"])
        elif action == "segment_unmap":
            assert not pages(address, entry["size"]) & mapped
            mapped |= pages(address, entry["size"])
    assert live == mapped == {earlier.data_ptr()}
    assert [entry["size"] for entry in entries if entry["action"] == "oom"] == [GIB]
    assert began - 1 < entries[0]["time_us"] / 1e6 < time.time() + 1


def test_pytorchs_tools_read_a_dumped_snapshot(tmp_path):
    tensors = record_a_remap()
    torch.cuda.memory._dump_snapshot(tmp_path / "snapshot.pickle")
    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())
    allocated = sum(tensor.nbytes for tensor in tensors) / MIB
    assert f"total_allocated: {allocated:.1f}MiB" in _memory_viz.segsum(snapshot)
    assert "raise OutOfMemoryError" in _memory_viz.trace(snapshot)
    assert "MemoryViz.js" in _memory_viz.trace_plot(snapshot)


def test_history_is_bounded_filtered_and_stops():
    def actions():
        return [entry["action"] for entry in torch.cuda.memory._snapshot()["device_traces"][0]]

    torch.cuda.memory._record_memory_history(max_entries=4, skip_actions=["free_requested"])
    assert torch._C._cuda_isHistoryEnabled()
    for _ in range(10):
        empty(MIB)
    assert actions() == ["alloc", "free_completed"] * 2

    torch.cuda.memory._record_memory_history(enabled=None)
    empty(MIB)
    assert actions() == [] and unfrag.allocator(0).history() == []


def test_metadata_and_annotations_are_recorded():
    torch.cuda.memory._record_memory_history(stacks="python", global_record_annotations=True)
    torch.cuda.memory._set_memory_metadata("layer 3")
    with torch.profiler.record_function("forward"):
        tensor = empty(MIB)
    expected = {"alloc": "layer 3"}
    if hasattr(torch.cuda.memory, "_annotate_memory"):
        torch.cuda.memory._annotate_memory(tensor.data_ptr(), "kept")
        expected["annotate"] = "kept"

    snapshot = torch.cuda.memory._snapshot()
    found = {entry["action"]: entry["user_metadata"] for entry in snapshot["device_traces"][0]}
    assert expected.items() <= found.items()
    assert [note["name"] for note in snapshot["external_annotations"]] == ["forward"] * 2
