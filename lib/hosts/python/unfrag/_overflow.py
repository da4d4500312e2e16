"""Overflow into host memory: the scope without it, and the warnings about it."""

import contextlib
import ctypes
import functools
import warnings
from collections.abc import Iterator
from typing import Any

from unfrag import _native
from unfrag._allocator import Allocator
from unfrag._memory import Block

_watched: set[Allocator] = set()


@contextlib.contextmanager
def no_overflow() -> Iterator[None]:
    """Inside, a request that does not fit on its device fails, as if `overflow` were not set.

    It holds for every thread, since autograd has its own. It nests, also works as a decorator, and
    does not start CUDA.
    """
    _native.library().unfrag_begin_no_overflow()
    try:
        yield
    finally:
        _native.call("end_no_overflow")


def count() -> int:
    """How many blocks have overflowed in this process."""
    return int(_counter()[0])


@functools.cache
def _counter() -> Any:
    return _native.library().unfrag_overflow_count()


def watch(allocator: Allocator, block: Block, *, count_changed: bool) -> None:
    """Warns if it is time to. `count_changed` is for the time that `block` took to allocate."""
    if block.size == 0 or not (count_changed or allocator in _watched):
        return
    notice = _native.OverflowNotice(ctypes.sizeof(_native.OverflowNotice))
    _native.call("watch_overflow", allocator._handle, block.address, notice)
    (_watched.add if notice.watching else _watched.discard)(allocator)
    if notice.warning:
        warnings.warn(notice.warning.decode(), stacklevel=3)
