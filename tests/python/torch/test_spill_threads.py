"""Spilling beside other threads that use the same graphs and tensors."""

import contextlib
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import MIB, empty, is_marked
from spilling import FITS, SIZE, Chain, assert_spilled, nodes_of, on_host, source, start, stats
from torch.utils.checkpoint import checkpoint

from unfrag.torch import spill_stats

pytestmark = pytest.mark.not_installed


class Saving(torch.autograd.Function):
    @staticmethod
    def forward(context, x, make):
        context.save_for_backward(*make())
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient, None


def on_another_thread(action):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(action).result()


def in_a_backward_pass(action):
    """On this thread, where a graph on the CPU runs."""
    x = Saving.apply(torch.zeros(1, requires_grad=True), tuple)
    results = []
    x.register_hook(lambda _: results.append(action()))
    x.backward()


def fill():
    return [empty(100 * MIB) for _ in range(3)]


@pytest.mark.parametrize(
    "fill_the_device",
    [
        fill,
        lambda: on_another_thread(fill),
        lambda: in_a_backward_pass(fill),
        lambda: (fill(), in_a_backward_pass(tuple), fill()),
    ],
    ids=["its maker", "a third thread", "another pass", "after another pass"],
)
@pytest.mark.parametrize("has_spilled", [True, False])
def test_the_device_fills_while_a_python_function_frees_its_tensors(has_spilled, fill_the_device):
    start()
    chain, freeing, filled = Chain(), threading.Event(), threading.Event()
    if has_spilled:
        chain.step()

    def make():
        saved = [empty(2 * MIB) for _ in range(8)]
        weakref.finalize(saved[-1], lambda: (freeing.set(), filled.wait(60)))
        return saved

    loss = chain(Saving.apply(chain(source(), 10), make), 10).sum()
    thread = threading.Thread(target=loss.backward)
    thread.start()
    assert freeing.wait(60)
    fill_the_device()
    filled.set()
    thread.join()
    assert chain.uses == chain.made and not any("lost" in fault for fault in chain.faults)


def layers(count):
    x = torch.zeros(8, device="cuda", requires_grad=True)
    for _ in range(count):
        x = Saving.apply(x, lambda: [empty(SIZE)]) * 2
    return x


def test_a_thread_spills_its_python_functions_after_another_was_first_to_fill_the_device():
    start()
    x = layers(24)
    on_another_thread(lambda: empty(100 * MIB))
    assert not on_host(empty(100 * MIB)) and x.grad_fn


def test_python_functions_spill_when_their_own_backward_pass_is_first_to_fill_the_device():
    start()
    x, places = layers(24), []
    x.register_hook(lambda _: places.append(on_host(empty(100 * MIB))))
    x.sum().backward()
    assert places == [False]
    assert_spilled()


def test_python_functions_spill_when_only_the_backward_passes_of_other_graphs_fill_the_device():
    start()
    x, places = layers(24), []
    for _ in range(2):
        in_a_backward_pass(lambda: places.append(on_host(empty(100 * MIB))))
    assert places == [True, False] and x.grad_fn


def test_an_early_copy_is_left_alone_while_the_program_holds_its_tensor():
    """Ending the watch for writes changes the storage, which another thread may be using."""
    start()
    chain = Chain()
    chain.step()
    before = spill_stats()
    x = chain(source(), 2 * FITS)
    assert spill_stats().copied_out > before.copied_out and spill_stats().evicted == before.evicted
    held = nodes_of(x)[0]._saved_result.data
    x.sum().backward()
    assert stats()["spilled_live_bytes"] == SIZE
    assert is_marked(held, chain.made - 2 * FITS + 1)
    del held, x
    assert stats()["live_bytes"] == 0
    chain.assert_spilled_well()


def test_a_job_that_runs_short_only_in_nested_passes_spills_from_its_second_step():
    start()

    def region(x):
        if torch._C._current_autograd_node() is not None:
            (y := x * 2).register_hook(lambda _: places.append(on_host(empty(100 * MIB))))
            return y
        return x * 2

    for _ in range(2):
        x, places = source() * 2, []
        for _ in range(20):
            x = checkpoint(region, x, use_reentrant=True)
        x.sum().backward()
    assert places == [False] * 20


def test_code_that_only_names_the_engine_is_no_backward_pass():
    start()
    assert torch.autograd.Variable._execution_engine.queue_callback
    assert layers(50).grad_fn
    assert_spilled()


@pytest.mark.parametrize("savers_run", [True, False])
def test_tensors_that_the_program_takes_on_their_way_back_cost_no_device_memory(savers_run):
    start()
    x, held = Chain()(source()), []
    nodes = nodes_of(x)

    def take(_):
        held.extend(node._saved_result.data for node in nodes[:30])
        if not savers_run:
            raise KeyboardInterrupt

    nodes[31].register_prehook(take)
    with contextlib.suppress(KeyboardInterrupt):
        x.sum().backward()
    assert sum(map(on_host, held)) > 20
    assert not on_host(empty(200 * MIB))
    assert all(is_marked(tensor, seed) for seed, tensor in enumerate(held, 1))
