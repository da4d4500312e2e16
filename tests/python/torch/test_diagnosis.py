import pytest
import torch
from harness import GIB, KIB, MIB, empty, set_budget, set_capacity, simulator_only


def build_model():
    return [torch.nn.Linear(4096, 4096, bias=False, device="cuda") for _ in range(3)]


def refusal(size):
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\.") as caught:
        empty(size)
    return str(caught.value)


@pytest.mark.parametrize("stacks", ["python", "all"])
def test_with_history_the_error_has_the_users_call_sites_and_no_addresses(stacks):
    set_budget(GIB // 2)
    earlier = empty(MIB)
    assert "For call sites, call torch.cuda.memory._record_memory_history" in refusal(GIB)

    torch.cuda.memory._record_memory_history(stacks=stacks)
    model = build_model()
    text = refusal(GIB)
    line = build_model.__code__.co_firstlineno + 1
    assert "192.00 MiB  in 3 from " in text and f"({__file__}:{line})" in text
    assert "1.00 MiB  in 1 from the backward pass, other C++ code, or before the history" in text
    assert "at 0x" not in text and "For call sites" not in text
    del earlier, model


def test_a_memory_fraction_is_blamed_by_its_name():
    torch.cuda.set_per_process_memory_fraction(0.01)
    text = refusal(torch.cuda.mem_get_info()[1] // 50)
    assert "unclaimed, but beyond the budget" in text
    assert "In PyTorch: the budget comes from torch.cuda.set_per_process_memory_fraction" in text


@simulator_only  # Under a budget, the budget is the first thing to blame.
def test_the_cure_for_scattered_survivors_is_a_mempool_and_it_works():
    set_capacity(128 * MIB)

    def scatter(keep):
        pairs = [(keep(), [empty(KIB * 512) for _ in range(3)]) for _ in range(60)]
        return [survivor for survivor, _ in pairs]

    survivors = scatter(lambda: empty(KIB * 512))
    assert "pool = torch.cuda.MemPool()" in refusal(64 * MIB)
    del survivors

    pool = torch.cuda.MemPool()

    def keep_apart():
        with torch.cuda.use_mem_pool(pool):
            return empty(KIB * 512)

    survivors = scatter(keep_apart)
    assert empty(64 * MIB).nbytes == 64 * MIB and len(survivors) == 60


def marker():
    torch.cuda.init()
    return torch.cuda.memory._snapshot()["allocator_settings"]["max_split_size"]


def test_a_snapshot_says_that_it_was_made_under_unfrag():
    assert marker() == 0


@pytest.mark.not_installed
def test_pytorchs_own_snapshot_does_not():
    assert marker() != 0
