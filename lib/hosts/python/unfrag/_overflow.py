"""The scope without overflow into host memory."""

import contextlib
from collections.abc import Iterator

from unfrag import _native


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
