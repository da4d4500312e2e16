"""Makes CuPy allocate from the shared allocators, in the order of its current stream."""

import gc
import time

import cupy

from unfrag import _overflow, _settings
from unfrag._allocator import allocator
from unfrag._errors import (
    InvalidArgumentError,
    OutOfMemoryError,
    UnavailableError,
    UnimplementedError,
)
from unfrag._memory import Block

__all__ = ["install", "record_stream"]

# A step may overflow hundreds of arrays, and a collection takes tens of milliseconds.
_SECONDS_BETWEEN_COLLECTIONS = 1.0
_last_collection = 0.0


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
    if not _settings.configure({}):
        return
    if not optional:
        cupy.cuda.set_allocator(_allocate)
        return
    cupys_own = cupy.cuda.get_allocator()

    def allocate_or_step_aside(size: int) -> "cupy.cuda.MemoryPointer":
        try:
            return _allocate(size)
        except (UnavailableError, UnimplementedError) as error:
            cupy.cuda.set_allocator(cupys_own)
            _settings.warn_that_it_is_off("cupy", error)
        return cupys_own(size)

    cupy.cuda.set_allocator(allocate_or_step_aside)


def record_stream(array: "cupy.ndarray", stream: object) -> None:
    """Declares that `stream` uses `array` too, besides the stream that it was created on."""
    owner = getattr(array.data.mem, "_owner", None)
    if not isinstance(owner, Block):
        raise InvalidArgumentError("unfrag did not allocate this array")
    if owner.size != 0:
        owner.record_use(stream)


def _allocate(size: int) -> "cupy.cuda.MemoryPointer":
    device = cupy.cuda.runtime.getDevice()
    # CuPy destroys streams and begins captures with no notice, so its streams are not attached.
    # The block keeps its stream alive instead.
    stream = cupy.cuda.get_current_stream(device)
    overflows = _overflow.count()
    block = _allocate_block(device, size, stream)
    changed = _overflow.count() != overflows
    if changed and block.overflowed and _collect_garbage(device, size):
        block.free()
        block = _allocate_block(device, size, stream)
    _overflow.watch(allocator(device), block, count_changed=changed)
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(block.address, size, block, device), 0)


def _collect_garbage(device: int, overflowed_size: int) -> bool:
    """Says whether arrays in reference cycles were holding memory."""
    global _last_collection
    before = allocator(device).stats()
    first_on_host = before["overflow_live_bytes"] == overflowed_size
    if not first_on_host and time.monotonic() < _last_collection + _SECONDS_BETWEEN_COLLECTIONS:
        return False
    gc.collect()
    _last_collection = time.monotonic()
    return bool(allocator(device).stats()["live_bytes"] < before["live_bytes"])


def _allocate_block(device: int, size: int, stream: object) -> Block:
    shared = allocator(device)
    try:
        return shared.allocate(size, stream)
    except OutOfMemoryError:
        gc.collect()  # As CuPy's own pool does: arrays may be waiting in reference cycles.
    try:
        return shared.allocate(size, stream)
    except OutOfMemoryError as diagnosis:
        error = cupy.cuda.memory.OutOfMemoryError(size, shared.stats()["live_bytes"])
        error.args = (f"{error}\n{diagnosis}",)
        raise error from None
