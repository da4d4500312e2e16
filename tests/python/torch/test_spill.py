"""With `overflow`, cold activations leave a full device and return: when, and which."""

import gc
import sys
import weakref

import pytest
import torch
from harness import GIB, MIB, Child, counter, empty, is_marked, mark, simulator_only
from spilling import (
    DEVICE,
    FITS,
    SIZE,
    TOO_LONG,
    Chain,
    assert_spilled,
    nodes_of,
    on_host,
    source,
    start,
    stats,
)

import unfrag.torch
from unfrag.torch import spill_stats

pytestmark = pytest.mark.not_installed


def test_activations_leave_oldest_first_and_return_with_their_bytes():
    warned, chain = start(), Chain()
    for _ in range(2):
        chain.step(FITS)
        loss = chain(source()).sum()
        places = [on_host(node._saved_result) for node in nodes_of(loss)[:-1]]
        assert places == sorted(places, reverse=True) and 24 < sum(places) < 32
        assert torch.cuda.memory_allocated() // SIZE == TOO_LONG + 1
        loss.backward()
        del loss
    chain.assert_spilled_well()
    moved = spill_stats()
    assert moved.returned == moved.evicted and stats()["spilled_bytes"] == moved.copied_out
    assert stats()["live_bytes"] == stats()["spilled_live_bytes"] == 0
    assert len(warned) == 1 and "activations spill to host memory" in warned[0]


def test_spilling_in_every_step_is_not_said_to_crawl():
    warned, chain = start(), Chain()
    for _ in range(30):
        chain.step(40)
    assert len(warned) == 1


@simulator_only
def test_a_job_that_fits_makes_the_same_driver_calls_as_without_the_option():
    def calls(cap):
        start(cap)
        Chain().step(1)
        before = counter("calls")
        Chain().step(26)
        return counter("calls") - before, counter("streams"), spill_stats().copied_out

    assert Child(calls, "2GiB").result() == Child(calls, "0").result()


def test_copying_ahead_ends_when_long_steps_do():
    start()
    Chain().step()

    def step():
        x = source()
        for _ in range(26):
            x = x.exp()
        x.sum().backward()
        return spill_stats()

    first = step()
    assert step().copied_out > first.copied_out
    for _ in range(200):
        last = step()
    assert step() == last and last.evicted == first.evicted


def test_a_step_that_fits_makes_no_host_memory_to_copy_ahead():
    start()
    chain = Chain()
    chain.step()
    torch.cuda.empty_cache()
    assert stats()["overflow_bytes"] == 0
    chain.step(26)
    assert stats()["overflow_bytes"] == 0
    chain.step()
    chain.assert_spilled_well()


def test_a_step_makes_little_more_host_memory_than_it_evicts():
    start()
    Chain().step()
    assert stats()["peak_overflow_bytes"] <= spill_stats().evicted + DEVICE / 32 + SIZE


@pytest.mark.parametrize(("cap", "chunk"), [("15GiB", 2 * MIB), ("16GiB", 16 * MIB)])
@simulator_only
def test_host_memory_comes_in_larger_chunks_under_a_large_cap(cap, chunk):
    start(cap)
    assert on_host(empty(DEVICE + MIB)) and stats()["overflow_bytes"] == DEVICE + chunk


def dlpack_of(tensor):
    return torch.utils.dlpack.to_dlpack(tensor.detach())


@pytest.mark.parametrize(
    "hold",
    [lambda x: x, torch.Tensor.detach, lambda x: x[5:], torch.Tensor.untyped_storage, dlpack_of],
    ids=["itself", "detached", "view", "storage", "dlpack"],
)
def test_a_tensor_that_the_program_holds_never_moves(hold):
    start()
    chain = Chain()
    x = chain(source(), 1)
    held, address = hold(x), x.data_ptr()
    x = x.sin()  # Unlike exp, it saves the very tensor that it was given.
    x = chain(x)
    assert nodes_of(x)[0]._saved_result.data_ptr() == address
    del held
    x = chain(x, 4)
    assert on_host(nodes_of(x)[0]._saved_result)
    x.sum().backward()
    chain.assert_spilled_well()


def test_a_spilled_tensor_that_the_program_takes_hold_of_stays_where_it_is():
    start()
    chain = Chain()
    x = chain(source())
    held = nodes_of(x)[3]._saved_result
    address = held.data_ptr()
    assert on_host(held) and is_marked(held.data, 4)
    x.sum().backward()
    assert held.data_ptr() == address and chain.faults == ["4 was used on the host"]


def test_storages_spill_that_are_saved_through_views_or_by_several_nodes():
    start()
    chain, x = Chain(), source()
    for _ in range(TOO_LONG):
        y = chain.watch(x.exp())
        y.untyped_storage()  # Leaves a Python object on the storage.
        halves = y.view(2, -1)
        x = y + (halves[0] * halves[1]).sum()
    del y, halves
    x.sum().backward()
    chain.assert_spilled_well()


def test_what_an_in_place_operation_on_a_view_saves_spills():
    start()
    x = source()
    for _ in range(TOO_LONG):
        x = (x * 2).view(2, -1).relu_()
    assert x._base.grad_fn.name().endswith("CopySlices")
    x.sum().backward()
    assert spill_stats().returned == spill_stats().evicted
    assert_spilled()


def test_a_subclass_that_has_its_own_storage_spills():
    start()

    class Subclass(torch.Tensor):
        pass

    x = source().as_subclass(Subclass)
    for _ in range(TOO_LONG):
        x = x.sin()
    assert type(x) is Subclass
    x.sum().backward()
    assert_spilled()


def test_a_python_function_spills_what_it_saves_but_not_what_it_keeps():
    start()
    faults = []

    class Layer(torch.autograd.Function):
        @staticmethod
        def forward(context, x, seed):
            context.save_for_backward(None, mark(empty(SIZE), seed))
            context.seed, context.kept = seed, empty(2 * MIB)
            context.address = context.kept.data_ptr()
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            saved = context.saved_tensors[1]
            moved = context.kept.data_ptr() != context.address
            faults.append(on_host(saved) or not is_marked(saved, context.seed) or moved)
            return gradient, None

    x = torch.zeros(8, device="cuda", requires_grad=True)
    for seed in range(40):
        x = Layer.apply(x, seed)
    x.sum().backward()
    assert faults == [False] * 40
    assert_spilled()


@pytest.mark.parametrize("when", ["before", "after"])
def test_an_in_place_change_is_still_caught(when):
    start()
    x = source().exp()
    if when == "before":
        x.detach().zero_()
    x = x * 2
    x = Chain()(x)
    assert_spilled()
    if when == "after":
        assert on_host(nodes_of(x)[0]._saved_result)
        nodes_of(x)[0]._saved_result.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        x.sum().backward()


@pytest.mark.parametrize("way", ["out", "back"])
def test_a_write_that_bypasses_the_version_is_not_lost_to_an_earlier_copy(way):
    start()
    chain = Chain()
    chain.step()
    before = spill_stats()
    x = chain(source(), 20 if way == "out" else TOO_LONG)
    seeds = range(TOO_LONG + 1, TOO_LONG + 21)

    def overwrite(nodes):
        torch.cuda.synchronize()  # The copies have the old bytes now.
        for seed, node in zip(seeds, nodes, strict=False):
            mark(node._saved_result.data, -seed)

    if way == "out":
        assert spill_stats().copied_out > before.copied_out
        assert spill_stats().evicted == before.evicted
        overwrite(nodes_of(x))
        x = x * 2
        x = chain(x)
    else:  # By then these are on their way.
        nodes_of(x)[22].register_prehook(lambda _: overwrite(nodes_of(x)))
    found = []
    for seed, node in zip(seeds, nodes_of(x), strict=False):
        node.register_hook(
            lambda *_, seed=seed, node=node: found.append(is_marked(node._saved_result.data, -seed))
        )
    x.sum().backward()
    assert found == [True] * 20 and not any("host" in fault for fault in chain.faults)
    assert_spilled()


@pytest.mark.parametrize("earlier_overflows", [0, 40])
def test_a_graph_is_found_that_only_an_old_object_holds(earlier_overflows):
    start()
    chain = Chain()
    for _ in range(earlier_overflows):
        assert sum(map(on_host, [empty(200 * MIB), empty(100 * MIB)])) == 1
    holder = {"losses": [chain(source(), 26).sum()]}
    gc.collect()
    assert not on_host(empty(128 * MIB))
    holder["losses"].pop().backward()
    assert not chain.faults and spill_stats().evicted > 0


@pytest.mark.parametrize(
    "set_up",
    [gc.disable, gc.freeze, lambda: gc.set_threshold(1, 1, 1)],
    ids=["disabled", "frozen", "eager"],
)
def test_graphs_are_found_however_the_collector_is_set(set_up):
    start()
    set_up()
    chain = Chain()
    for _ in range(2):
        chain.step()
    chain.assert_spilled_well()


def test_a_step_lists_pythons_objects_only_a_few_times():
    """With the collector disabled, each list may have every object of the program."""
    start()
    gc.disable()
    chain, lists = Chain(), []
    chain.step()
    sys.addaudithook(lambda event, _: event == "gc.get_objects" and lists.append(event))
    chain.step()
    assert 0 < len(lists) < TOO_LONG / 4
    chain.assert_spilled_well()


def test_a_backward_pass_that_fills_the_device_evicts_too():
    start()
    chain = Chain()
    x = chain(source(), 24)
    x.register_hook(lambda _: chain.faults.extend(["overflowed"] * on_host(empty(100 * MIB))))
    loss = x.sum()
    del x
    assert spill_stats().evicted == 0
    loss.backward()
    chain.assert_spilled_well()


def test_an_exception_in_mid_step_frees_everything():
    start()
    chain = Chain()
    chain.step()

    def fail(_):
        raise ValueError("in the backward pass")

    for layer in (None, 50, 30, 3):
        x = chain(source())
        node = weakref.ref(x)
        if layer is not None:
            nodes_of(x)[layer].register_prehook(fail)
            with pytest.raises(ValueError, match="in the backward pass"):
                x.sum().backward()
            Chain().step(1)  # Autograd's thread lets go of a failed pass at its next one.
        del x
        assert node() is None and torch.cuda.memory_allocated() == stats()["live_bytes"] == 0
    chain = Chain()
    chain.step()
    chain.assert_spilled_well()


def test_a_request_that_cannot_fit_evicts_nothing():
    start()
    x = Chain()(source(), 20)
    with pytest.raises(torch.OutOfMemoryError):
        empty(100 * GIB)
    assert on_host(empty(DEVICE)) and spill_stats().evicted == 0 and x.grad_fn


def test_a_batch_size_search_spills_nothing():
    start()
    Chain().step()
    before = spill_stats()
    with pytest.raises(torch.OutOfMemoryError), unfrag.no_overflow():
        Chain().step()
    assert spill_stats() == before


def test_the_cap_bounds_spilling_and_the_error_says_to_raise_it():
    start(cap="64MiB")
    with pytest.raises(torch.OutOfMemoryError, match="raise the cap"):
        Chain().step()
    assert spill_stats().evicted > 0 and stats()["peak_overflow_bytes"] <= 64 * MIB
    chain = Chain()
    chain.step(32)
    chain.assert_spilled_well()


def test_the_history_tells_spilled_from_overflowed_and_keeps_the_call_site():
    start()
    torch.cuda.memory._record_memory_history(stacks="python")
    x = Chain()(source())
    history = torch.cuda.memory._snapshot()["device_traces"][0]
    spilled = [entry for entry in history if entry["user_metadata"]]
    assert {entry["user_metadata"] for entry in spilled} == {"spilled to host memory"}
    assert sum(entry["size"] for entry in spilled) == spill_stats().evicted
    assert nodes_of(x)[0]._saved_result.data_ptr() == spilled[0]["addr"]
    assert spilled[0]["frames"][0]["name"] == "__call__"
