"""Turns Python values into what the C ABI takes. ctypes alone would wrap bad numbers silently."""

import contextlib
import operator
import os
import socket as sockets
import struct
from collections.abc import Iterator, Mapping
from typing import Protocol, SupportsIndex, TypeAlias

from unfrag import _native
from unfrag._errors import InvalidArgumentError


class HasDescriptor(Protocol):
    def fileno(self) -> int: ...


#: Bytes, or text such as "24GiB".
Size: TypeAlias = SupportsIndex | str
#: A PyTorch or CuPy stream, anything with `__cuda_stream__`, a raw handle, or None for the legacy
#: default stream.
Stream: TypeAlias = object
Socket: TypeAlias = HasDescriptor | int


def unsigned(value: SupportsIndex, what: str, bits: int = 64) -> int:
    number = operator.index(value)
    if not 0 <= number < 1 << bits:
        raise InvalidArgumentError(f"{what} {number} is out of range")
    return number


def size(value: Size) -> int:
    if isinstance(value, str):
        return _native.call_for_number("parse_size", text(value))
    return unsigned(value, "size")


def device(value: SupportsIndex) -> int:
    return unsigned(value, "device", bits=31)


@contextlib.contextmanager
def descriptor(socket: Socket) -> Iterator[int]:
    """Python keeps a socket's timeout to itself, so meanwhile the kernel is told of it too."""
    with contextlib.ExitStack() as undo:
        if isinstance(socket, sockets.socket) and (seconds := socket.gettimeout()):
            timeval = struct.pack("ll", *divmod(max(1, round(seconds * 10**6)), 10**6))
            for option in (sockets.SO_RCVTIMEO, sockets.SO_SNDTIMEO):
                before = socket.getsockopt(sockets.SOL_SOCKET, option, len(timeval))
                undo.callback(socket.setsockopt, sockets.SOL_SOCKET, option, before)
                socket.setsockopt(sockets.SOL_SOCKET, option, timeval)
        yield unsigned(
            socket if isinstance(socket, int) else socket.fileno(), "descriptor", bits=31
        )


def text(value: str) -> bytes:
    if "\0" in value:
        raise InvalidArgumentError(f"{value!r} holds a null character")
    return os.fsencode(value)


def stream(value: Stream) -> int:
    if value is None:
        return 0
    if isinstance(value, int):
        return unsigned(value, "stream")
    if protocol := getattr(value, "__cuda_stream__", None):
        return int(protocol()[1])
    for attribute in ("cuda_stream", "ptr"):
        if hasattr(value, attribute):
            return int(getattr(value, attribute))
    raise TypeError(f"{value!r} is not a CUDA stream")


def options(values: Mapping[str, object]) -> bytes:
    """Writes keyword arguments in the form "budget=24GiB,overflow=8GiB"."""
    settings = []
    for name, value in values.items():
        written = ("on" if value else "off") if isinstance(value, bool) else str(value)
        if "," in written:
            raise InvalidArgumentError(f"the value of option {name!r} holds a comma: {written!r}")
        settings.append(f"{name}={written}")
    return text(",".join(settings))
