"""Objects that own device memory."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from unfrag import _arguments, _native
from unfrag._arguments import Size, Socket, Stream
from unfrag._errors import FailedPreconditionError

if TYPE_CHECKING:
    from unfrag._allocator import Allocator, Pool

_Self = TypeVar("_Self", bound="DeviceMemory")


class _Lease(Protocol):
    """Frees a range of memory when it is called, or else with its last reference."""

    address: int
    size: int

    @property
    def alive(self) -> bool: ...

    def __call__(self) -> None: ...

    def keep_stream(self, handle: int, stream: Stream) -> None:
        """A stream must outlive the memory that names it."""


class _HandleLease:
    """For what has a handle in the C ABI. A block's lease comes from the extension module."""

    def __init__(
        self, allocator: Allocator, address: int | None, size: int, destroy: Callable[[], object]
    ) -> None:
        self.address = address or 0
        self.size = size
        self._streams: dict[int, Stream] = {}
        self._finalizer = weakref.finalize(self, lambda *kept: destroy(), allocator, self._streams)
        self._finalizer.atexit = False

    @property
    def alive(self) -> bool:
        return self._finalizer.alive

    def __call__(self) -> None:
        self._finalizer()

    def keep_stream(self, handle: int, stream: Stream) -> None:
        self._streams[handle] = stream


class DeviceMemory:
    """Bytes on a device, freed by `free`, at the end of a `with` block, or with the last reference.

    `torch.as_tensor(memory, device="cuda")` and `cupy.asarray(memory)` view them with no copy, and
    hold a reference. Such views must not be used after an explicit `free`.
    """

    def __init__(self, allocator: Allocator, lease: _Lease) -> None:
        self.allocator = allocator
        self._lease = lease

    @property
    def address(self) -> int:
        self._require_live()
        return self._lease.address

    @property
    def size(self) -> int:
        return self._lease.size

    @property
    def device(self) -> int:
        return self.allocator.device

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        address = self.address
        data = (address if self.size else 0, False)
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": data}

    def free(self) -> None:
        """Frees the memory now. A second call does nothing."""
        self._lease()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.free()

    def __reduce__(self) -> str:
        raise TypeError("device memory cannot be pickled or copied: see Block.export")

    def __repr__(self) -> str:
        where = f"at {self.address:#x}" if self._lease.alive else "freed"
        return f"<unfrag.{type(self).__name__} of {self.size} bytes {where}>"

    def _require_live(self) -> None:
        if not self._lease.alive:
            raise FailedPreconditionError("this memory has been freed")

    def _hold(self, stream: Stream) -> int:
        handle = _arguments.stream(stream)
        if not isinstance(stream, int):
            self._lease.keep_stream(handle, stream)
        return handle


class _LocalMemory(DeviceMemory):
    """Memory that this process's allocator owns."""

    def record_use(self, stream: Stream) -> None:
        """Declares that `stream` uses this memory too, until it is freed."""
        _native.call("record_use", self.allocator._handle, self.address, self._hold(stream))


class Block(_LocalMemory):
    """From `Allocator.allocate` or `allocate_dedicated`. It is freed in the order of its stream."""

    @property
    def overflowed(self) -> bool:
        """Whether it lies in host memory."""
        facts = _native.BlockFacts(ctypes.sizeof(_native.BlockFacts))
        if self.size != 0:
            _native.call("find_block", self.allocator._handle, self.address, facts)
        return bool(facts.overflowed)

    def export(self, socket: Socket) -> None:
        """Sends the block over a connected Unix socket, for `Allocator.import_block`.

        The importer sees the whole chunks that the block touches, unless it is a dedicated block.
        """
        with _arguments.descriptor(socket) as descriptor:
            _native.call("export", self.allocator._handle, self.address, descriptor)


class GrowableBuffer(_LocalMemory):
    """From `Allocator.growable_buffer`. One thread at a time may use it."""

    def __init__(self, allocator: Allocator, handle: int, pool: Pool) -> None:
        library = _native.library()
        address = library.unfrag_buffer_data(handle)
        destroy = functools.partial(library.unfrag_buffer_destroy, handle)
        super().__init__(allocator, _HandleLease(allocator, address, 0, destroy))
        self._handle = handle
        self.max_size: int = library.unfrag_buffer_max_size(handle)
        #: The pool that holds this buffer alone, to put it to sleep.
        self.pool = pool

    def resize(self, size: Size, stream: Stream = None) -> None:
        """Grows or shrinks in place, in the order of `stream`. Views keep their old length."""
        self._require_live()
        wanted = _arguments.size(size)
        _native.call("buffer_resize", self._handle, wanted, self._hold(stream))
        self._lease.size = wanted


class ImportedBlock(DeviceMemory):
    """From `Allocator.import_block`. Freeing it waits for the device and ends the export."""

    def __init__(self, allocator: Allocator, handle: int) -> None:
        library = _native.library()
        address, size = library.unfrag_imported_data(handle), library.unfrag_imported_size(handle)
        destroy = functools.partial(library.unfrag_imported_destroy, handle)
        super().__init__(allocator, _HandleLease(allocator, address, size, destroy))
