"""Makes CuPy's default memory pool draw on the shared allocators. See docs/cupy.md."""

import os

import cupy

from unfrag import _arguments, _cupy_pool, _native, _settings
from unfrag._allocator import allocator
from unfrag._errors import InvalidArgumentError

__all__ = ["install", "record_stream"]


def install(**options: object) -> bool:
    """Serves CuPy's arrays from now on, and those of child processes. Does not start CUDA.

    Older arrays stay valid.
    Returns False, and does nothing, if the environment variable UNFRAG is "off".
    """
    if not _settings.configure(options):
        return False
    _take_over(optional=False)
    _settings.pass_to_children("cupy", options)
    return True


def _take_over(*, optional: bool) -> None:
    """If `optional`, CuPy's own pool comes back should a device prove unsupported."""
    if not _settings.configure({}):
        return
    cupy.cuda.set_allocator(_cupy_pool.adopt(optional=optional).malloc)
    # NCCL would register the pages of captured arrays, and unfrag moves pages.
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")


def record_stream(array: "cupy.ndarray", stream: object) -> None:
    """Keeps the memory of `array`, once it is dropped, from any reuse until `stream` is done."""
    memory = array.data.mem
    if type(memory) is not _cupy_pool.Pool.memory_class:
        raise InvalidArgumentError("unfrag did not allocate this array")
    handle = _arguments.stream(stream)
    _native.call("record_use", allocator(memory.device_id)._handle, memory.ptr, handle)
    memory._keep_stream(handle, stream)
