"""Tensors over growable buffers."""

import math
import operator
import weakref
from collections.abc import Sequence

import torch

from unfrag._allocator import Pool, allocator
from unfrag._errors import InvalidArgumentError, OutOfMemoryError
from unfrag.torch import _adapter


class GrowableTensor:
    """A tensor whose first dimension grows and shrinks in place, up to that of `max_shape`.

    It starts with no rows. Its address never changes and nothing is copied. Its memory returns when
    this object and all tensors taken from it are gone. One thread at a time may use it.
    """

    def __init__(
        self,
        max_shape: Sequence[int],
        *,
        dtype: "torch.dtype | None" = None,
        device: "torch.device | str | int" = "cuda",
        tag: str = "",
    ) -> None:
        _adapter.require()
        self.max_shape = torch.Size(max_shape)
        if not self.max_shape or min(self.max_shape) <= 0:
            raise InvalidArgumentError(f"max_shape must have positive sizes, and is {max_shape}")
        #: All the present rows. Take it again after each `resize`.
        self.tensor = torch.empty(0, *self.max_shape[1:], dtype=dtype, device=device)
        if not self.tensor.is_cuda:
            raise InvalidArgumentError(f"expected a CUDA device, and got {device}")

        index = self.tensor.device.index
        self._row_bytes = math.prod(self.max_shape[1:]) * self.tensor.element_size()
        self._buffer = allocator(index).growable_buffer(
            self.max_shape[0] * self._row_bytes, tag=tag
        )
        self._count = _Count(index)
        weakref.finalize(self._buffer, self._count.set, 0).atexit = False

    @property
    def pool(self) -> Pool:
        """The pool that holds this memory alone, to put it to sleep."""
        return self._buffer.pool

    def resize(self, rows: int) -> "torch.Tensor":
        """Changes the number of rows in the order of the current stream, and returns `tensor`.

        New rows are uninitialised. Older tensors stay valid for the rows that remain; touching a
        row that is gone is a device fault.
        """
        if not 0 <= operator.index(rows) <= self.max_shape[0]:
            raise InvalidArgumentError(f"rows must be from 0 to {self.max_shape[0]}, and is {rows}")
        device, dtype = self.tensor.device, self.tensor.dtype
        stream = torch.cuda.current_stream(device)
        _adapter.call("notice_stream", device.index, stream.stream_id)
        try:
            self._buffer.resize(rows * self._row_bytes, stream)
        except OutOfMemoryError as error:
            diagnosis = str(error).removeprefix("out of memory: ")
            raise torch.OutOfMemoryError(f"CUDA out of memory. unfrag: {diagnosis}") from None
        self._count.set(self._buffer.size)

        if rows == 0:
            flat = self.tensor.new_empty(0)
        else:
            flat = torch.as_tensor(self._buffer, device=device).view(dtype)
        self.tensor = flat.view(rows, *self.max_shape[1:])
        return self.tensor


class _Count:
    """A buffer's share of torch.cuda.memory_allocated()."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._bytes = 0

    def set(self, size: int) -> None:
        _adapter.call("count_resize", self._device, self._bytes, size)
        self._bytes = size
