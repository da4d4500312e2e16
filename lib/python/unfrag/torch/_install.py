"""Checks that the allocator can take over, and installs it."""

import os
import re
import warnings
from typing import Any

import torch

from unfrag import _settings
from unfrag._errors import FailedPreconditionError
from unfrag.torch import _adapter

_CONFLICTS = {
    "PYTORCH_NO_CUDA_MEMORY_CACHING": "it asks for no allocator at all",
    "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK": "it registers pages that unfrag moves",
}

# Pinned host memory is still PyTorch's. Any backend but its own is refused.
_STILL_APPLIES = re.compile(r"pinned_\w+|backend")


def install(**options: object) -> bool:
    """Makes unfrag PyTorch's CUDA allocator for the rest of the process. Does not start CUDA.

    The first call on a machine compiles an adapter, and says so. A second call in a process does
    nothing more than apply `options`. Returns False, and does nothing, if the environment variable
    UNFRAG is "off".
    """
    if not _settings.configure(options):
        return False
    if not _adapter.installed():
        _refuse_conflicts()
        _adapter.install()
        _watch_new_streams()
        _warn_of_unused_settings()
    return True


def _refuse_conflicts() -> None:
    if torch.cuda.is_initialized():
        raise FailedPreconditionError(
            "unfrag.torch.install() comes too late: PyTorch has already started CUDA. Call it "
            "right after importing torch, or run the program with `python -m unfrag`"
        )
    for variable, reason in _CONFLICTS.items():
        if os.environ.get(variable, "").lower() not in ("", "0", "n", "no", "f", "false"):
            raise FailedPreconditionError(f"unfrag cannot work with {variable}: {reason}")


def _warn_of_unused_settings() -> None:
    for variable in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        names = re.findall(r"([a-z]\w*)\s*:", os.environ.get(variable, ""))
        if unused := [name for name in names if not _STILL_APPLIES.fullmatch(name)]:
            warnings.warn(f"unfrag does not use {', '.join(unused)} from {variable}", stacklevel=3)


def _watch_new_streams() -> None:
    """Brings each new torch.cuda.Stream under the rule for undeclared uses.

    The allocator would otherwise never learn of a stream that only reads and writes old tensors.
    """

    def notice(stream: Any, *arguments: object, **keywords: object) -> None:
        if "stream_id" not in keywords:  # With it, the object only wraps a known stream.
            torch.cuda.init()
            _adapter.call("notice_stream", stream.device_index, stream.stream_id)

    torch.cuda.Stream.__init__ = notice
