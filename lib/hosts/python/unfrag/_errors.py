"""One exception for each status code of the C ABI."""


class Error(RuntimeError):
    """Any failure of the allocator. Live blocks are intact, and the next call works."""


class OutOfMemoryError(Error):
    """Memory or address space ran out. The text says where it went."""


class InvalidArgumentError(Error, ValueError):
    """A bad size, alignment, address, pool or option."""


class FailedPreconditionError(Error):
    """Not now: during a capture, in a sleeping pool, in a forked child, or too late."""


class UnavailableError(Error):
    """There is no usable driver or device."""


class UnimplementedError(Error):
    """The device lacks a feature that this needs."""


def from_status(status: int, text: bytes) -> Error:
    kinds = {
        1: OutOfMemoryError,
        2: InvalidArgumentError,
        3: FailedPreconditionError,
        4: UnavailableError,
        5: UnimplementedError,
    }
    return kinds.get(status, Error)(text.decode(errors="replace"))
