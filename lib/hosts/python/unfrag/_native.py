"""Loads libunfrag_c.so and the extension module, and declares the C ABI for ctypes."""

import ctypes
import functools
import importlib.util
import os
from ctypes import POINTER, c_char_p, c_int, c_int32, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from unfrag import _errors

_PACKAGE = Path(__file__).resolve().parent


class BlockFacts(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("address", c_void_p),
        ("bytes", c_uint64),
        ("stream", c_void_p),
        ("pool", c_uint64),
        ("tag", c_char_p),
        ("overflowed", c_int32),
    )


_OUT_POINTER = POINTER(c_void_p)
_OUT_NUMBER = POINTER(c_uint64)

# The parameters of the functions that return a status.
_FALLIBLE: dict[str, tuple[Any, ...]] = {
    "parse_size": (c_char_p, _OUT_NUMBER),
    "create": (c_char_p, c_void_p, _OUT_POINTER),
    "shared_configure": (c_char_p,),
    "shared_get": (c_int, _OUT_POINTER),
    "record_use": (c_void_p, c_void_p, c_void_p),
    "attach_stream": (c_void_p, c_void_p),
    "expect_unseen_work": (c_void_p,),
    "detach_stream": (c_void_p, c_void_p),
    "create_pool": (c_void_p, c_char_p, _OUT_NUMBER),
    "release_pool": (c_void_p, c_uint64),
    "pin_pool": (c_void_p, c_uint64, c_int32),
    "unpin_pool": (c_void_p, c_uint64, c_int32),
    "begin_capture": (c_void_p, c_void_p, c_uint64),
    "end_capture": (c_void_p, c_void_p),
    "reserve": (c_void_p, c_uint64),
    "trim": (c_void_p, c_uint64),
    "set_budget": (c_void_p, c_uint64),
    "enable_peer_access": (c_void_p, c_int),
    "end_no_overflow": (),
    "find_block": (c_void_p, c_void_p, POINTER(BlockFacts)),
    "reset_peaks": (c_void_p,),
    "largest_allocation": (c_void_p, _OUT_NUMBER),
    "set_history_limit": (c_void_p, c_uint64),
    "mark_step": (c_void_p,),
    "audit": (c_void_p,),
    "summary": (c_void_p, _OUT_POINTER),
    "stats_json": (c_void_p, _OUT_POINTER),
    "usage_json": (c_void_p, _OUT_POINTER),
    "snapshot_json": (c_void_p, _OUT_POINTER),
    "largest_blocks_json": (c_void_p, c_size_t, _OUT_POINTER),
    "history_json": (c_void_p, c_uint64, _OUT_POINTER),
    "buffer_create": (c_void_p, c_size_t, c_char_p, _OUT_POINTER),
    "buffer_resize": (c_void_p, c_size_t, c_void_p),
    "sleep": (c_void_p, c_uint64, c_int32),
    "wake": (c_void_p, c_uint64),
    "export": (c_void_p, c_void_p, c_int),
    "import": (c_void_p, c_int, _OUT_POINTER),
}

# The result, then the parameters, of the others.
_INFALLIBLE: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "version": (c_char_p,),
    "free_text": (None, c_void_p),
    "destroy": (None, c_void_p),
    "shared_find": (c_void_p, c_int),
    "device": (c_int, c_void_p),
    "begin_no_overflow": (None,),
    "buffer_destroy": (None, c_void_p),
    "buffer_data": (c_void_p, c_void_p),
    "buffer_size": (c_size_t, c_void_p),
    "buffer_max_size": (c_size_t, c_void_p),
    "buffer_pool": (c_uint64, c_void_p),
    "imported_destroy": (None, c_void_p),
    "imported_data": (c_void_p, c_void_p),
    "imported_size": (c_size_t, c_void_p),
}


def library_path() -> Path:
    """The packaged library, unless UNFRAG_LIBRARY names one in a build folder."""
    return Path(os.environ.get("UNFRAG_LIBRARY") or _PACKAGE / "lib" / "libunfrag_c.so").resolve()


def include_dir() -> Path:
    """The folder that holds unfrag/c_api.h, in the installed package or else in the checkout."""
    packaged = _PACKAGE / "include"
    return packaged if packaged.is_dir() else _PACKAGE.parents[3] / "include"


@functools.cache
def library() -> ctypes.CDLL:
    """Loading it does not touch the CUDA driver."""
    try:
        loaded = ctypes.CDLL(str(library_path()))
    except OSError as error:
        raise _errors.UnavailableError(
            f"cannot load unfrag's library: {error}. Install the package with pip, or set "
            "UNFRAG_LIBRARY to a built libunfrag_c.so"
        ) from None
    signatures = {name: (c_int32, *rest) for name, rest in _FALLIBLE.items()} | _INFALLIBLE
    for name, (result, *parameters) in signatures.items():
        function = getattr(loaded, f"unfrag_{name}")
        function.restype = result
        function.argtypes = parameters
    return loaded


@functools.cache
def extension() -> Any:
    """The module built from lib/hosts/cpython. Blocks and CuPy need it, and PyTorch does not."""
    library()  # So that the module binds to this copy.
    path = library_path().with_name("unfrag_python.abi3.so")
    spec = importlib.util.spec_from_file_location("unfrag_python", path)
    assert spec is not None
    try:
        return importlib.util.module_from_spec(spec)
    except ImportError as error:
        raise _errors.UnavailableError(
            f"cannot load unfrag's extension module: {error}. It is built only where Python's "
            "headers are installed (python3-dev); install them, and build unfrag again"
        ) from None


def retry_postponed_frees() -> None:
    """The allocator refuses a free on a stream in an unannounced capture, so it is made later."""
    if extension.cache_info().currsize:
        extension().retry_postponed_frees()


def call(name: str, *arguments: object) -> None:
    """Calls a function that returns a status, and raises its error."""
    status = getattr(library(), f"unfrag_{name}")(*arguments)
    if status != 0:
        raise _errors.from_status(status, library().unfrag_last_error())


def call_for_pointer(name: str, *arguments: object) -> int:
    result = c_void_p()
    call(name, *arguments, ctypes.byref(result))
    return result.value or 0


def call_for_number(name: str, *arguments: object) -> int:
    result = c_uint64()
    call(name, *arguments, ctypes.byref(result))
    return result.value


def call_for_text(name: str, *arguments: object) -> str:
    text = call_for_pointer(name, *arguments)
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        library().unfrag_free_text(text)
