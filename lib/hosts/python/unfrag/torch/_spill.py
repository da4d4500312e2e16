"""What the adapter needs from Python to spill activations, and what it can tell about that."""

import ctypes
import dataclasses
import gc
import sys
import sysconfig

import torch

from unfrag.torch import _adapter

_tools: list[object] = []


@dataclasses.dataclass(frozen=True)
class SpillStats:
    """Bytes of activations since the process began."""

    copied_out: int
    """Copied to host memory, whether or not their room was needed in the end."""
    evicted: int
    """Taken off the device."""
    evicted_after_copy: int
    """The part of `evicted` whose copy began before its room was needed."""
    returned: int
    """Brought back to the device."""
    returned_after_copy: int
    """The part of `returned` whose copy began before the backward pass needed it."""


def spill_stats(device: int | None = None) -> SpillStats:
    """How much has moved between a device, by default the current one, and host memory."""
    torch.cuda.init()
    totals = [ctypes.c_int64() for _ in dataclasses.fields(SpillStats)]
    index = torch.cuda.current_device() if device is None else device
    _adapter.call("spill_totals", index, *totals)
    return SpillStats(*(total.value for total in totals))


def register() -> None:
    """Hands over a few objects, which are not used until a device fills. See interpreter.cc."""
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return  # Only the GIL keeps other threads from a tensor while it moves.
    tools = [
        gc.get_objects,  # New activations are among the youngest objects.
        sys._current_frames,
        torch._C.TensorBase,
        vars(torch._C.TensorBase)["_cdata"].__get__,
        torch._C._autograd.SavedTensor,
        torch.empty(0, device="cpu"),  # Its grad_fn carries a node from C++ to Python.
    ]
    _tools.extend(tools)
    _adapter.call("set_python_tools", *map(id, tools), object.__basicsize__)
