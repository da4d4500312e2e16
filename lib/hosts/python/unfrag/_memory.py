"""Objects that own device memory."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from unfrag import _arguments, _native
from unfrag._arguments import Size, Socket, Stream
from unfrag._errors import FailedPreconditionError

if TYPE_CHECKING:
    from unfrag._allocator import Allocator, Pool

_Self = TypeVar("_Self", bound="DeviceMemory")


class DeviceMemory:
    """Bytes on a device, freed by `free`, at the end of a `with` block, or with the last reference.

    `torch.as_tensor(memory, device="cuda")` and `cupy.asarray(memory)` view them with no copy, and
    hold a reference. Such views must not be used after an explicit `free`.
    """

    def __init__(
        self, allocator: Allocator, address: int, size: int, release: Callable[[], object]
    ) -> None:
        self.allocator = allocator
        self._address = address
        self._size = size
        # A stream must outlive the memory that names it, so the finalizer holds these.
        self._streams: dict[int, Stream] = {}
        self._finalizer = weakref.finalize(self, _release, release, allocator, self._streams)
        self._finalizer.atexit = False

    @property
    def address(self) -> int:
        self._require_live()
        return self._address

    @property
    def size(self) -> int:
        return self._size

    @property
    def device(self) -> int:
        return self.allocator.device

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        address = self.address
        data = (address if self._size else 0, False)
        return {"version": 3, "shape": (self._size,), "typestr": "|u1", "data": data}

    def free(self) -> None:
        """Frees the memory now. A second call does nothing."""
        self._finalizer()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.free()

    def __reduce__(self) -> str:
        raise TypeError("device memory cannot be pickled or copied: see Block.export")

    def __repr__(self) -> str:
        where = f"at {self._address:#x}" if self._finalizer.alive else "freed"
        return f"<unfrag.{type(self).__name__} of {self._size} bytes {where}>"

    def _require_live(self) -> None:
        if not self._finalizer.alive:
            raise FailedPreconditionError("this memory has been freed")

    def _hold(self, stream: Stream) -> int:
        handle = _arguments.stream(stream)
        if not isinstance(stream, int):
            self._streams[handle] = stream
        return handle


# The allocator refuses a free on a stream in an unannounced capture, and a finalizer has nobody
# to tell.
_postponed: list[tuple[Any, ...]] = []


def _release(release: Callable[[], object], *kept_alive: object) -> None:
    try:
        release()
    except FailedPreconditionError:
        _postponed.append((release, *kept_alive))


def retry_postponed_frees() -> None:
    for _ in range(len(_postponed)):
        with contextlib.suppress(IndexError):  # Another thread took it.
            _release(*_postponed.pop(0))


class _LocalMemory(DeviceMemory):
    """Memory that this process's allocator owns."""

    def record_use(self, stream: Stream) -> None:
        """Declares that `stream` uses this memory too, until it is freed."""
        _native.call("record_use", self.allocator._handle, self.address, self._hold(stream))


class Block(_LocalMemory):
    """From `Allocator.allocate` or `allocate_dedicated`. It is freed in the order of its stream."""

    def __init__(self, allocator: Allocator, address: int, size: int, stream: Stream) -> None:
        super().__init__(
            allocator, address, size, lambda: _native.call("free", allocator._handle, address)
        )
        self._hold(stream)

    @property
    def overflowed(self) -> bool:
        """Whether it lies in host memory."""
        facts = _native.BlockFacts(ctypes.sizeof(_native.BlockFacts))
        if self._size != 0:
            _native.call("find_block", self.allocator._handle, self.address, facts)
        return bool(facts.overflowed)

    def export(self, socket: Socket) -> None:
        """Sends the block over a connected Unix socket, for `Allocator.import_block`.

        The importer sees the whole chunks that the block touches, unless it is a dedicated block.
        """
        _native.call("export", self.allocator._handle, self.address, _arguments.descriptor(socket))


class GrowableBuffer(_LocalMemory):
    """From `Allocator.growable_buffer`. One thread at a time may use it."""

    def __init__(self, allocator: Allocator, handle: int, pool: Pool) -> None:
        library = _native.library()
        address = library.unfrag_buffer_data(handle) or 0
        super().__init__(allocator, address, 0, lambda: library.unfrag_buffer_destroy(handle))
        self._handle = handle
        self.max_size: int = library.unfrag_buffer_max_size(handle)
        #: The pool that holds this buffer alone, to put it to sleep.
        self.pool = pool

    def resize(self, size: Size, stream: Stream = None) -> None:
        """Grows or shrinks in place, in the order of `stream`. Views keep their old length."""
        self._require_live()
        wanted = _arguments.size(size)
        _native.call("buffer_resize", self._handle, wanted, self._hold(stream))
        self._size = wanted


class ImportedBlock(DeviceMemory):
    """From `Allocator.import_block`. Freeing it waits for the device and ends the export."""

    def __init__(self, allocator: Allocator, handle: int) -> None:
        library = _native.library()
        super().__init__(
            allocator,
            library.unfrag_imported_data(handle) or 0,
            library.unfrag_imported_size(handle),
            lambda: library.unfrag_imported_destroy(handle),
        )
