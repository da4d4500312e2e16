"""A chain of activations that does not fit, and sees where each is when it is used."""

import ctypes
import warnings

import torch
from harness import MIB, assert_sound, is_marked, mark, set_capacity

import unfrag.torch

DEVICE = 256 * MIB
SIZE = 8 * MIB
FITS, TOO_LONG = 10, 56


def start(cap="2GiB"):
    """Returns the list that unfrag's warnings go to."""
    unfrag.torch.install(overflow=cap)
    set_capacity(DEVICE)
    warned = []
    warnings.simplefilter("always")
    warnings.showwarning = lambda text, *_: "unfrag" in str(text) and warned.append(str(text))
    return warned


def on_host(tensor):
    memory_type, host, kind = 2, 1, ctypes.c_uint()
    address = ctypes.c_uint64(tensor.data_ptr())
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuPointerGetAttribute(ctypes.byref(kind), memory_type, address) == 0
    return kind.value == host


def stats():
    return unfrag.allocator(0).stats()


def source():
    return torch.zeros(SIZE // 4, device="cuda", requires_grad=True)


class Chain:
    """Each layer saves its result, which gets a pattern of its own."""

    def __init__(self):
        self.made, self.uses, self.faults = 0, 0, []

    def __call__(self, x, layers=TOO_LONG):
        for _ in range(layers):
            x = self.watch(x.exp())
        return x

    def watch(self, result):
        seed = self.made = self.made + 1
        mark(result.data, seed)
        if on_host(result):
            self.faults.append(f"{seed} was made on the host")
        if result.grad_fn is not None:
            result.grad_fn.register_hook(lambda *_: self._check(seed))
        return result

    def _check(self, seed):
        saved = torch._C._current_autograd_node()._saved_result.data
        self.uses += 1
        if on_host(saved):
            self.faults.append(f"{seed} was used on the host")
        if not is_marked(saved, seed):
            self.faults.append(f"{seed} lost its bytes")

    def step(self, layers=TOO_LONG):
        self(source(), layers).sum().backward()

    def assert_spilled_well(self, uses=None):
        assert not self.faults and self.uses == (self.made if uses is None else uses)
        assert_spilled()


def assert_spilled():
    assert unfrag.torch.spill_stats().evicted > 0 and stats()["overflowed_bytes"] == 0
    assert_sound()


def nodes_of(tensor):
    """Oldest first."""
    nodes, node = [], tensor.grad_fn
    while node.next_functions:
        nodes.append(node)
        node = node.next_functions[0][0]
    return nodes[::-1]
