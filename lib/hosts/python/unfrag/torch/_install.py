"""Checks that the allocator can take over, and installs it."""

import ctypes
import functools
import os
import re
import warnings
from typing import Any

import torch

from unfrag import _alloc_conf, _settings
from unfrag._errors import FailedPreconditionError, UnimplementedError
from unfrag.torch import _adapter, _call_sites

# Pinned host memory is still PyTorch's. Any backend but its own is refused. Libraries read the
# last to learn what kind of memory a tensor has.
_STILL_APPLIES = re.compile(r"(pinned_\w+|backend):.*|expandable_segments:True")


def install(**options: object) -> bool:
    """Makes unfrag PyTorch's CUDA allocator, here and in child processes. Does not start CUDA.

    The first call on a machine compiles an adapter, and says so. A second call in a process does
    nothing more than apply `options`. Returns False, and leaves PyTorch its own allocator, if the
    environment variable UNFRAG is "off" or torch_memory_saver is preloaded.
    """
    _settings.configure(options)
    if not take_over(optional=False):
        return False
    _settings.pass_to_children("torch", options)
    return True


def take_over(*, optional: bool) -> bool:
    """If `optional`, PyTorch's allocator comes back should a device prove unsupported."""
    first_time = not _adapter.installed()
    if first_time:
        _alloc_conf.withdraw()  # A parent's word does not hold here until we have taken over.
    if not _settings.configure({}):
        return False
    if first_time and _memory_saver_is_preloaded():
        _settings.warn_that_it_is_off(
            "torch",
            "torch_memory_saver is preloaded, and can pause only what PyTorch's own allocator "
            "holds. Under unfrag, unfrag.torch.sleep does its job",
        )
        return False
    if first_time and torch.cuda.is_initialized():
        raise FailedPreconditionError(
            "unfrag.torch.install() comes too late: PyTorch has already started CUDA. Call it "
            "right after importing torch, or run the program with `python -m unfrag`. In a "
            "notebook, restart the kernel and call it in the first cell"
        )
    _adapter.install(optional=optional)
    if first_time:
        os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")  # Python cannot see the adapter do so.
        _refuse_green_contexts()
        _notice_external_streams()
        _warn_of_unused_settings()
        _declare_virtual_memory()
        _call_sites.register()
    return True


def _memory_saver_is_preloaded() -> bool:
    """It then replaces cudaMalloc, which unfrag never calls."""
    return hasattr(ctypes.CDLL(None), "tms_pause")


def _declare_virtual_memory() -> None:
    def tell_the_truth() -> None:
        if _adapter.installed():
            _alloc_conf.declare()
        else:
            _alloc_conf.withdraw()

    tell_the_truth()
    torch.cuda._lazy_call(tell_the_truth)  # The adapter may step aside as CUDA starts.

    # With hook_mode="torch", torch_memory_saver brings an allocator of its own, and works beside
    # unfrag. It would refuse to start if it found the setting in the older variable.
    pluggable = torch.cuda.memory.CUDAPluggableAllocator
    load = pluggable.__init__

    @functools.wraps(load)
    def load_and_notice(self: object, *arguments: object, **keywords: object) -> None:
        load(self, *arguments, **keywords)
        if "tms_torch_malloc" in arguments and _adapter.installed():
            _alloc_conf.declare(["PYTORCH_ALLOC_CONF"])

    pluggable.__init__ = load_and_notice


def _warn_of_unused_settings() -> None:
    for variable in _alloc_conf.VARIABLES:
        settings = re.findall(r"([a-z]\w*)\s*:\s*(\w*)", os.environ.get(variable, ""))
        unused = [one[0] for one in settings if not _STILL_APPLIES.fullmatch(":".join(one))]
        if unused:
            warnings.warn(f"unfrag does not use {', '.join(unused)} from {variable}", stacklevel=4)


def _notice_external_streams() -> None:
    """Their library may capture on them with no notice, which a fence on the device would end."""

    def notice(stream: Any) -> None:
        if _adapter.installed():
            _adapter.call("notice_stream", stream.device_index, stream.stream_id)

    def noticing(make: Any) -> Any:
        @functools.wraps(make)
        def make_and_notice(*arguments: object, **keywords: object) -> Any:
            stream = make(*arguments, **keywords)
            torch.cuda._lazy_call(functools.partial(notice, stream))
            return stream

        return make_and_notice

    external = torch.cuda.ExternalStream
    external.__new__ = staticmethod(noticing(external.__new__))
    torch.cuda.get_stream_from_external = noticing(torch.cuda.get_stream_from_external)


def _refuse_green_contexts() -> None:
    """Each has a default stream of its own, whose work the allocator cannot wait for."""

    def guarded(make: Any) -> Any:
        def refuse(*arguments: object, **keywords: object) -> Any:
            if _adapter.installed():
                raise UnimplementedError(
                    "unfrag does not support green contexts: run this program with UNFRAG=off"
                )
            return make(*arguments, **keywords)

        return refuse

    green = torch.cuda.green_contexts.GreenContext
    green.create = staticmethod(guarded(green.create))
    green.__init__ = guarded(green.__init__)
