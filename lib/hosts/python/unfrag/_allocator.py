"""Allocators and their pools. The C++ headers document each call in full."""

from __future__ import annotations

import contextlib
import json
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from unfrag import _arguments, _native, _settings
from unfrag._arguments import Size, Socket, Stream
from unfrag._errors import InvalidArgumentError
from unfrag._memory import Block, GrowableBuffer, ImportedBlock

_UNLIMITED = 2**64 - 1
_PIN_REGISTRATION = 1


class Allocator:
    """A stream-ordered allocator for one device. Every method is thread-safe.

    Most programs want the shared one, `unfrag.allocator(device)`. `Allocator(device=0, ...)` makes
    a private one, which ignores UNFRAG and lives as long as it or any of its memory is referred to.
    """

    def __init__(self, **options: object) -> None:
        self._handle = _native.call_for_pointer("create", _arguments.options(options), None)
        weakref.finalize(self, _native.library().unfrag_destroy, self._handle).atexit = False

    @property
    def device(self) -> int:
        return int(_native.library().unfrag_device(self._handle))

    def __reduce__(self) -> str:
        raise TypeError("an allocator cannot be pickled or copied")

    # --- Memory ---

    def allocate(
        self,
        size: Size,
        stream: Stream = None,
        *,
        alignment: int = 512,
        pool: Pool | None = None,
        tag: str = "",
    ) -> Block:
        """Returns memory that work queued on `stream` from now on may use."""
        options = None
        if alignment != 512 or pool is not None or tag != "":
            alignment = _arguments.unsigned(alignment, "alignment")
            options = (alignment, self._pool_id(pool), _arguments.text(tag))
        return Block(self, _native.extension().allocate(self, self._handle, size, stream, options))

    def allocate_dedicated(self, size: Size, stream: Stream = None, *, tag: str = "") -> Block:
        """Returns a zeroed block with a physical handle of its own, for NCCL, RDMA or export."""
        allocate = _native.extension().allocate_dedicated
        return Block(self, allocate(self, self._handle, size, stream, _arguments.text(tag)))

    def growable_buffer(self, max_size: Size, *, tag: str = "") -> GrowableBuffer:
        """Reserves addresses for `max_size`, and no memory yet."""
        handle = _native.call_for_pointer(
            "buffer_create", self._handle, _arguments.size(max_size), _arguments.text(tag)
        )
        pool = Pool(self, _native.library().unfrag_buffer_pool(handle))
        return GrowableBuffer(self, handle, pool)

    def import_block(self, socket: Socket) -> ImportedBlock:
        """Waits for a block that another process sends with `Block.export`, and maps it."""
        with _arguments.descriptor(socket) as descriptor:
            handle = _native.call_for_pointer("import", self._handle, descriptor)
        return ImportedBlock(self, handle)

    # --- Streams, pools and graphs ---

    def attach_stream(self, stream: Stream) -> None:
        """Promises to detach `stream` before destroying it, and to announce its captures."""
        _native.call("attach_stream", self._handle, _arguments.stream(stream))

    def detach_stream(self, stream: Stream) -> None:
        _native.call("detach_stream", self._handle, _arguments.stream(stream))

    def create_pool(self, name: str = "") -> Pool:
        number = _native.call_for_number("create_pool", self._handle, _arguments.text(name))
        return Pool(self, number)

    @contextlib.contextmanager
    def capture(self, stream: Stream, pool: Pool) -> Iterator[None]:
        """Announces a graph capture on the attached `stream`. Begin and end the capture inside."""
        handle = _arguments.stream(stream)
        _native.call("begin_capture", self._handle, handle, self._pool_id(pool))
        try:
            yield
        finally:
            _native.call("end_capture", self._handle, handle)

    # --- Footprint ---

    def reserve(self, size: Size) -> None:
        """Grows until at least `size` of physical memory is held."""
        _native.call("reserve", self._handle, _arguments.size(size))

    def trim(self, keep: Size = 0) -> None:
        """Gives free chunks back until at most `keep` is held."""
        _native.retry_postponed_frees()
        _native.call("trim", self._handle, _arguments.size(keep))

    def set_budget(self, size: Size | None) -> None:
        """Limits the physical memory held. None lifts the limit."""
        budget = _UNLIMITED if size is None else _arguments.size(size)
        _native.call("set_budget", self._handle, budget)

    def enable_peer_access(self, peer_device: int) -> None:
        """Lets `peer_device` read and write all present and future blocks."""
        _native.call("enable_peer_access", self._handle, _arguments.device(peer_device))

    # --- Telemetry: keys are the field names in unfrag/telemetry.h ---

    def summary(self) -> str:
        """Usage, counters and the largest blocks, for people."""
        return _native.call_for_text("summary", self._handle)

    def stats(self) -> dict[str, Any]:
        return dict(self._json("stats"))

    def usage(self) -> dict[str, int]:
        """Where the device's memory is."""
        return dict(self._json("usage"))

    def snapshot(self) -> dict[str, Any]:
        """Every address range and mapping."""
        return dict(self._json("snapshot"))

    def largest_blocks(self, count: int = 10) -> list[dict[str, Any]]:
        return list(self._json("largest_blocks", _arguments.unsigned(count, "count")))

    def largest_allocation(self) -> int:
        """The largest size that `allocate` would grant now, on the device."""
        return _native.call_for_number("largest_allocation", self._handle)

    def reset_peaks(self) -> None:
        _native.call("reset_peaks", self._handle)

    def set_history_limit(self, events: int) -> None:
        """Keeps the latest `events` events. Zero turns the history off."""
        _native.call("set_history_limit", self._handle, _arguments.unsigned(events, "limit"))

    def history(self, from_sequence: int = 0) -> list[dict[str, Any]]:
        return list(self._json("history", _arguments.unsigned(from_sequence, "sequence")))

    def mark_step(self) -> None:
        """Notes in the history and the trace that the program has just waited for the device."""
        _native.call("mark_step", self._handle)

    def audit(self) -> None:
        """Recounts everything, and raises if a count is wrong. Slow."""
        _native.call("audit", self._handle)

    def _json(self, subject: str, *arguments: int) -> Any:
        return json.loads(_native.call_for_text(f"{subject}_json", self._handle, *arguments))

    def _pool_id(self, pool: Pool | None) -> int:
        if pool is None:
            return 0
        if pool.allocator._handle != self._handle:
            raise InvalidArgumentError("the pool belongs to another allocator")
        return pool.id


@dataclass(frozen=True)
class Pool:
    """A set of blocks with its own addresses. It lasts until `release`."""

    allocator: Allocator
    id: int

    def sleep(self, *, keep: bool = True) -> None:
        """Gives the pool's memory back and keeps its addresses. Its blocks must not be touched.

        With `keep`, their contents are saved in host memory; without, they are lost.
        """
        self._call("sleep", bool(keep))

    def wake(self) -> None:
        """Backs the same addresses again. After a failure, the pool is still asleep and intact."""
        self._call("wake")

    @contextlib.contextmanager
    def registered(self) -> Iterator[None]:
        """Declares that NCCL or a network card holds the pool's pages: they stay, free or not."""
        self._call("pin_pool", _PIN_REGISTRATION)
        try:
            yield
        finally:
            self._call("unpin_pool", _PIN_REGISTRATION)

    def release(self) -> None:
        """Ends allocation from the pool. Its memory returns once its blocks are freed."""
        self._call("release_pool")

    def _call(self, name: str, *arguments: int) -> None:
        _native.call(name, self.allocator._handle, self.id, *arguments)


_shared: dict[int, Allocator] = {}


def allocator(device: int = 0) -> Allocator:
    """The allocator that PyTorch, CuPy and all other code in this process share for `device`.

    The first call starts the CUDA driver, and fixes the options.
    """
    if found := _shared.get(device):
        return found
    ordinal = _arguments.device(device)
    if not _native.library().unfrag_shared_find(ordinal):
        _settings.configure({})
    shared = Allocator.__new__(Allocator)
    shared._handle = _native.call_for_pointer("shared_get", ordinal)
    return _shared.setdefault(ordinal, shared)
