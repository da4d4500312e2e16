"""Checks that the allocator can take over, and installs it."""

import os
import re
import warnings
from typing import Any

import torch

from unfrag import _settings
from unfrag._errors import FailedPreconditionError, UnimplementedError
from unfrag.torch import _adapter, _call_sites

# Pinned host memory is still PyTorch's. Any backend but its own is refused. Libraries read the
# last to learn what kind of memory a tensor has.
_STILL_APPLIES = re.compile(r"(pinned_\w+|backend):.*|expandable_segments:True")


def install(**options: object) -> bool:
    """Makes unfrag PyTorch's CUDA allocator, here and in child processes. Does not start CUDA.

    The first call on a machine compiles an adapter, and says so. A second call in a process does
    nothing more than apply `options`. Returns False, and does nothing, if the environment variable
    UNFRAG is "off".
    """
    if not _settings.configure(options):
        return False
    take_over(optional=False)
    _settings.pass_to_children("torch", options)
    return True


def take_over(*, optional: bool) -> None:
    """If `optional`, PyTorch's allocator comes back should a device prove unsupported."""
    if not _settings.configure({}):
        return
    first_time = not _adapter.installed()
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
        _warn_of_unused_settings()
        _call_sites.register()


def _warn_of_unused_settings() -> None:
    for variable in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        settings = re.findall(r"([a-z]\w*)\s*:\s*(\w*)", os.environ.get(variable, ""))
        unused = [one[0] for one in settings if not _STILL_APPLIES.fullmatch(":".join(one))]
        if unused:
            warnings.warn(f"unfrag does not use {', '.join(unused)} from {variable}", stacklevel=4)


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
