"""A defragmenting CUDA allocator.

`unfrag.torch.install()` and `unfrag.cupy.install()` put it under those libraries, and
`unfrag.allocator(device)` is the allocator that they share.
"""

import importlib
from types import ModuleType

from unfrag._allocator import Allocator, Pool, allocator
from unfrag._errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    OutOfMemoryError,
    UnavailableError,
    UnimplementedError,
)
from unfrag._memory import Block, DeviceMemory, GrowableBuffer, ImportedBlock
from unfrag._native import library as _library
from unfrag._overflow import no_overflow

__all__ = [
    "Allocator",
    "Block",
    "DeviceMemory",
    "Error",
    "FailedPreconditionError",
    "GrowableBuffer",
    "ImportedBlock",
    "InvalidArgumentError",
    "OutOfMemoryError",
    "Pool",
    "UnavailableError",
    "UnimplementedError",
    "allocator",
    "no_overflow",
]


def __getattr__(name: str) -> ModuleType | str:
    """Loads what is slow, or needs another package, only when it is asked for."""
    if name in ("torch", "cupy"):
        return importlib.import_module(f"unfrag.{name}")
    if name == "__version__":
        return str(_library().unfrag_version().decode())
    raise AttributeError(f"module 'unfrag' has no attribute {name!r}")
