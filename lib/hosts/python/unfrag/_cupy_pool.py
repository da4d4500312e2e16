"""CuPy's default pool under unfrag: its controls, and all that an allocation rarely needs.

The path of an ordinary allocation is lib/hosts/cpython/cupy_pool.cc, which calls the methods here.
"""

import functools
import gc
import threading
import time
import warnings
from typing import Any, ClassVar, NoReturn

import cupy
from cupy.cuda import memory_hook, runtime

from unfrag import _native, _settings
from unfrag._allocator import allocator
from unfrag._errors import Error, UnavailableError, UnimplementedError

_UNLIMITED = 2**64 - 1
# A step may overflow hundreds of arrays, and a collection takes tens of milliseconds.
_SECONDS_BETWEEN_COLLECTIONS = 1.0

_extension = _native.extension()
_opening = threading.RLock()
_open_devices: set[int] = set()


class Pool(cupy.cuda.MemoryPool):  # type: ignore[misc]
    """Each method is about the current device, and about CuPy's arrays alone.

    The base class still holds the arrays that are older than unfrag, and stores the limit.
    """

    __slots__ = ()  # An existing pool becomes one of these, so there is no room for a field.

    malloc: ClassVar[Any]
    memory_class: ClassVar[Any] = None
    _optional: ClassVar[bool] = False
    _last_collection: ClassVar[float] = 0.0

    def used_bytes(self) -> int:
        used, _ = _extension.cupy_read_account(runtime.getDevice())
        return int(used + super().used_bytes())

    def free_bytes(self) -> int:
        _, cached = _extension.cupy_read_account(runtime.getDevice())
        return int(cached + super().free_bytes())

    def total_bytes(self) -> int:
        return int(sum(_extension.cupy_read_account(runtime.getDevice())) + super().total_bytes())

    def n_free_blocks(self) -> int:
        device = runtime.getDevice()
        _, cached = _extension.cupy_read_account(device)
        regions = allocator(device).snapshot()["pools"][0]["regions"] if cached else []
        states = [each["state"] for region in regions for each in region["ranges"]]
        return int(states.count("free") + states.count("pending") + super().n_free_blocks())

    def free_all_blocks(self, stream: object = None) -> None:
        super().free_all_blocks(stream)
        device = runtime.getDevice()
        # A trim would unmap the temporaries of the graph that is being captured.
        if device in _open_devices and not _is_capturing():
            allocator(device).trim()
            _extension.cupy_forget_cache(device)
        self._apply_limit()

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        super().set_limit(size, fraction)
        self._apply_limit()

    def _apply_limit(self) -> None:
        left = max((self.get_limit() or _UNLIMITED) - super().total_bytes(), 0)
        _extension.cupy_set_limit(runtime.getDevice(), left)

    # --- Called by the extension ---

    def _malloc_first(self, device: int, size: int) -> Any:
        """Serves the first array of a device."""
        try:
            shared = allocator(device)
        except (UnavailableError, UnimplementedError) as error:
            if not self._optional:
                raise
            Pool.malloc = cupy.cuda.MemoryPool.malloc
            if cupy.cuda.get_allocator() is _adopt_once():
                cupy.cuda.set_allocator(self.malloc)
            _settings.warn_that_it_is_off("cupy", error)
            return self.malloc(size)
        with _opening:
            if device not in _open_devices:
                self.free_all_blocks()  # Nothing will use the older cache again.
                _native.call("expect_unseen_work", shared._handle)
                _extension.cupy_open_account(device)
                _open_devices.add(device)
            # The array comes first, so that a grant that the driver refuses fails at once, and not
            # in every later allocation.
            pointer = self._malloc_with_hooks(device, size)
            if size != 0:
                _open_to_peers()
                _extension.cupy_mark_ready(device)
            return pointer

    def _make_room(self, may_overflow: bool) -> bool:
        """Frees arrays that wait in reference cycles, and says whether it has tried."""
        if may_overflow:
            on_host = allocator(runtime.getDevice()).stats()["overflow_live_bytes"]
            if on_host and time.monotonic() < self._last_collection + _SECONDS_BETWEEN_COLLECTIONS:
                return False
        gc.collect()
        Pool._last_collection = time.monotonic()
        super().free_all_blocks()
        self._apply_limit()
        return True

    def _refuse(self, size: int, diagnosis: bytes = b"") -> NoReturn:
        error = cupy.cuda.memory.OutOfMemoryError(size, self.total_bytes(), self.get_limit())
        if diagnosis:
            error.args = (f"{error}\n{diagnosis.decode(errors='replace')}",)
        raise error

    def _malloc_with_hooks(self, device: int, size: int) -> Any:
        if not memory_hook.get_memory_hooks():
            return _extension.cupy_malloc_directly(size)
        request = {"device_id": device, "size": size, "mem_size": -(-size // 512) * 512}
        address = identity = 0
        _tell_hooks("malloc_preprocess", **request)
        try:
            before = allocator(device).stats()["grown_bytes"]
            pointer = _extension.cupy_malloc_directly(size)
            address, identity = pointer.ptr, id(pointer.mem)
            if grown := allocator(device).stats()["grown_bytes"] - before:
                _tell_hooks("alloc_preprocess", device_id=device, mem_size=grown)
                _tell_hooks("alloc_postprocess", device_id=device, mem_size=grown, mem_ptr=address)
            return pointer
        finally:
            _tell_hooks("malloc_postprocess", **request, mem_ptr=address, pmem_id=identity)


def adopt(*, optional: bool) -> Pool:
    """Turns CuPy's default pool into a `Pool`, in place."""
    Pool.malloc = _adopt_once()
    Pool._optional = optional
    pool: Pool = cupy.get_default_memory_pool()
    return pool


@functools.cache
def _adopt_once() -> Any:
    malloc, Pool.memory_class = _extension.cupy_adopt_pool(
        cupy.get_default_memory_pool(),
        Pool,
        runtime.getDevice,
        cupy.cuda.get_current_stream,
        cupy.cuda.BaseMemory,
        cupy.cuda.MemoryPointer,
    )
    _watch_for_hooks()
    return malloc


def _open_to_peers() -> None:
    """CuPy enables peer access with no notice to us, and then launches on the remote array.

    That may be a view of a tensor, so it covers the devices that only PyTorch has used too.
    """
    devices = range(runtime.getDeviceCount())
    for owner in filter(_native.library().unfrag_shared_find, devices):
        for peer in devices:
            try:
                allocator(owner).enable_peer_access(peer)
            except UnimplementedError:
                pass  # CuPy has its own error for devices that cannot reach each other.
            except Error as error:
                text = f"device {peer} cannot use arrays of device {owner}: {error}"
                warnings.warn(text, stacklevel=4)


def _is_capturing() -> bool:
    try:
        return bool(cupy.cuda.get_current_stream().is_capturing())
    except runtime.CUDARuntimeError:  # The default stream's answer while another one captures.
        return True


def _watch_for_hooks() -> None:
    """Asking CuPy for its hooks in every call would cost a third of an allocation."""

    def report_free(stage: str, device: int, size: int, address: int, identity: int) -> None:
        _tell_hooks(stage, device_id=device, mem_size=size, mem_ptr=address, pmem_id=identity)

    enter = cupy.cuda.MemoryHook.__enter__

    @functools.wraps(enter)
    def heed_and_enter(hook: object) -> object:
        _extension.cupy_heed_hooks(report_free)
        return enter(hook)

    cupy.cuda.MemoryHook.__enter__ = heed_and_enter
    if memory_hook._has_memory_hooks():
        _extension.cupy_heed_hooks(report_free)


def _tell_hooks(stage: str, **facts: int) -> None:
    for hook in memory_hook.get_memory_hooks().values():
        getattr(hook, stage)(**facts)
