"""Loads the compiled adapter and calls the functions of adapter/exports.cc."""

import ctypes
from pathlib import Path

import torch

from unfrag import _native
from unfrag._errors import FailedPreconditionError, UnavailableError
from unfrag.torch import _build

_library: ctypes.CDLL | None = None


def installed() -> bool:
    return _library is not None and torch.cuda.get_allocator_backend() == "unfrag"


def install(*, optional: bool) -> None:
    library = _library or load(_build.adapter_library())
    _call(library, "install_optionally" if optional else "install")


def load(path: Path) -> ctypes.CDLL:
    global _library
    _native.library()  # The adapter finds it by name once it is loaded.
    try:
        _library = ctypes.CDLL(str(path))
    except OSError as error:
        raise UnavailableError(
            f"cannot load the PyTorch adapter: {error}. Delete that file to have it compiled again"
        ) from None
    return _library


def require() -> ctypes.CDLL:
    if _library is None or not installed():
        raise FailedPreconditionError(
            "this needs unfrag.torch.install(), with UNFRAG not set to off"
        )
    return _library


def call(name: str, *arguments: int | ctypes.c_int64) -> None:
    """Passes each int by value, and each c_int64 as a place for a result."""
    _call(require(), name, *arguments)


def _call(library: ctypes.CDLL, name: str, *arguments: int | ctypes.c_int64) -> None:
    function = getattr(library, f"unfrag_torch_{name}")
    function.restype = ctypes.c_char_p
    error = function(
        *(ctypes.c_int64(one) if isinstance(one, int) else ctypes.byref(one) for one in arguments)
    )
    if error is not None:
        raise FailedPreconditionError(error.decode(errors="replace"))
