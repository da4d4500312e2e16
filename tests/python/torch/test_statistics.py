import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import (
    GIB,
    KIB,
    MIB,
    counter,
    empty,
    is_marked,
    mark,
    need_two_devices,
    set_budget,
    set_capacity,
    simulator_only,
    with_stock,
    with_unfrag,
)

import unfrag


@pytest.mark.parametrize("api", [torch.cuda, torch.accelerator], ids=["cuda", "accelerator"])
def test_levels_peaks_and_resets(api):
    small, large = empty(1000), empty(40 * MIB)
    assert api.memory_allocated() == 1024 + 40 * MIB
    assert api.memory_reserved() == 42 * MIB

    del large
    assert (api.memory_allocated(), api.memory_reserved()) == (1024, 42 * MIB)
    api.empty_cache()
    assert api.memory_reserved() == 2 * MIB
    assert (api.max_memory_allocated(), api.max_memory_reserved()) == (1024 + 40 * MIB, 42 * MIB)

    stats = api.memory_stats()
    assert stats["requested_bytes.small_pool.current"] == small.nbytes
    assert stats["reserved_bytes.small_pool.current"] == 2 * MIB
    assert stats["reserved_bytes.large_pool.peak"] == 40 * MIB
    assert stats["reserved_bytes.all.allocated"] == 42 * MIB
    assert stats["reserved_bytes.all.freed"] == 40 * MIB
    assert (stats["num_device_alloc"], stats["num_device_free"]) == (11, 10)

    api.reset_peak_memory_stats()
    assert (api.max_memory_allocated(), api.max_memory_reserved()) == (1024, 2 * MIB)
    api.reset_accumulated_memory_stats()
    totals = [name for name in stats if name.endswith((".allocated", ".freed")) or "num_" in name]
    stats = api.memory_stats()
    assert {stats[name] for name in totals} == {0}


def churn(seed, steps):
    chooser = random.Random(seed)
    live = {}
    for _ in range(steps):
        live[chooser.randrange(40)] = empty(int(2 ** chooser.uniform(0, 25)))
    return live


@pytest.mark.not_installed
def test_counts_of_blocks_and_requested_bytes_equal_the_stock_allocators():
    def figures():
        churn(seed=1, steps=500)
        stats = torch.cuda.memory_stats()
        prefixes = ("allocation.", "active.", "requested_bytes.", "allocated_bytes.small_pool")
        return set(stats), {name: stats[name] for name in stats if name.startswith(prefixes)}

    assert with_unfrag(figures) == with_stock(figures)


@simulator_only
def test_reserved_is_what_the_driver_has_given():
    live = churn(seed=2, steps=500)
    assert torch.cuda.memory_reserved() == counter("physical_bytes")
    assert torch.cuda.max_memory_reserved() == counter("peak_physical_bytes")
    live.clear()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == counter("physical_bytes") == 0


def test_summaries_see_the_same_tensors():
    tensor = empty(48 * MIB)
    (line,) = [line for line in torch.cuda.memory_summary().splitlines() if "Allocated mem" in line]
    assert "49152 KiB" in line
    assert unfrag.allocator(0).largest_blocks(1)[0]["bytes"] == tensor.nbytes


def test_threads_keep_the_counts_exact():
    torch.cuda.init()

    def work(seed):
        with torch.cuda.stream(torch.cuda.Stream()):
            return churn(seed, steps=2000)

    with ThreadPoolExecutor(4) as threads:
        live = [tensor for part in threads.map(work, range(4)) for tensor in part.values()]
    stats = torch.cuda.memory_stats()
    assert stats["allocation.all.allocated"] == 8000
    assert stats["requested_bytes.all.current"] == sum(tensor.nbytes for tensor in live)


def test_raw_allocation():
    address = torch.cuda.caching_allocator_alloc(4 * KIB, stream=torch.cuda.Stream())
    assert torch.cuda.memory_allocated() == 4 * KIB
    torch.cuda.caching_allocator_delete(address)
    assert torch.cuda.memory_allocated() == 0
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(address)
    assert empty(0).data_ptr() == 0


def test_allocation_at_an_address_says_that_it_is_unsupported():
    storage = empty(0).untyped_storage()
    if not hasattr(storage, "_resize_with_addr_"):
        pytest.skip("this PyTorch cannot ask for it")
    with pytest.raises(RuntimeError, match="unfrag does not yet support"):
        storage._resize_with_addr_(MIB, empty(MIB).data_ptr())


def test_the_profiler_sees_allocations_and_frees():
    torch.cuda.init()
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        tensor = empty(3 * MIB)
        del tensor
    changes = {event.name: event.device_memory_usage for event in profile.events()}
    assert (changes["aten::empty"], changes["[memory]"]) == (3 * MIB, -3 * MIB)


def test_running_out_raises_pytorchs_error_with_a_diagnosis_and_changes_nothing():
    set_budget(GIB)
    assert torch.cuda.get_per_process_memory_fraction() < 1
    kept = mark(empty(256 * MIB), 1)
    observed = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *figures: observed.append(figures[:2]))

    with pytest.raises(torch.OutOfMemoryError, match=r"(?s)^CUDA out of memory\..*768\.00 MiB"):
        empty(2 * GIB)
    assert observed == [(0, 2 * GIB)]
    assert torch.cuda.memory_stats()["num_ooms"] == 1
    assert torch.cuda.memory_allocated() == 256 * MIB
    assert is_marked(mark(empty(512 * MIB), 2), 2) and is_marked(kept, 1)


def test_an_absurd_size_is_out_of_memory_too():
    with pytest.raises(torch.OutOfMemoryError):
        empty(2**62)


def test_halving_the_batch_recovers():
    set_capacity(GIB)
    layers = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024, device="cuda") for _ in range(8)))
    batch = 2**18
    while True:
        try:
            layers(torch.empty(batch, 1024, device="cuda")).sum().backward()
            break
        except torch.OutOfMemoryError:
            batch //= 2
    assert batch == 2**14  # Eight activations of 64 MiB fit, and eight of 128 MiB cannot.


def test_statistics_stay_exact_with_many_tensors_on_two_threads_and_devices():
    need_two_devices()
    sizes = [1 + 997 * number % 3000 for number in range(6000)] + [MIB + 1] * 3

    def churn(device):
        tensors = [empty(size, device) for size in sizes]
        del tensors[::2]
        return tensors

    torch.cuda.init()
    with ThreadPoolExecutor(2) as threads:
        kept = list(threads.map(churn, ["cuda:0", "cuda:1"]))
    for device in range(len(kept)):
        stats = torch.cuda.memory_stats(device)
        assert stats["requested_bytes.all.peak"] == sum(sizes)
        assert stats["requested_bytes.all.current"] == sum(sizes[1::2])
        assert stats["requested_bytes.all.freed"] == sum(sizes[::2])
        assert stats["allocation.small_pool.peak"] == 6000
        assert stats["allocated_bytes.large_pool.current"] == MIB + 512
