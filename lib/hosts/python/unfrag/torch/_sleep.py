"""Sleep and wake for PyTorch's pools."""

import ctypes
import os
import warnings
from typing import TypeAlias

import torch

from unfrag._allocator import Pool, allocator
from unfrag._errors import InvalidArgumentError
from unfrag.torch import _adapter

PoolLike: TypeAlias = "torch.cuda.MemPool | tuple[int, int]"


def sleep(pool: PoolLike, *, keep: bool = True) -> None:
    """Gives back the memory of a MemPool, or of the pool with an id such as `graph.pool()`.

    Its addresses stay, so its tensors and graphs work again after `wake`. Until then its tensors
    may be deleted but not touched. With `keep`, their contents are saved in host memory; without,
    they are lost. Waits for the device.
    """
    for part, device_has_graphs in _parts(pool):
        if device_has_graphs and _nccl_registers_graphs():
            warnings.warn(
                "NCCL registers the buffers of captured collectives, and goes on using their old "
                "pages after a wake. Set NCCL_GRAPH_REGISTER=0 if a graph has a collective on this "
                "pool's tensors",
                stacklevel=2,
            )
        part.sleep(keep=keep)


def wake(pool: PoolLike) -> None:
    """Backs a sleeping pool again. After unfrag.OutOfMemoryError it is still asleep and intact."""
    for part, _ in _parts(pool):
        part.wake()


def _parts(pool: PoolLike) -> list[tuple[Pool, bool]]:
    """The pool on each device that has it, and whether a graph was ever captured on that device."""
    _adapter.require()
    pool_id = getattr(pool, "id", pool)
    if not (isinstance(pool_id, tuple) and len(pool_id) == 2):
        raise InvalidArgumentError(f"expected a MemPool or a pool's id, and got {pool!r}")
    parts = []
    for device in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
        number, captured = ctypes.c_int64(), ctypes.c_int64()
        _adapter.call("find_pool", device, *pool_id, number, captured)
        if number.value != 0:
            parts.append((Pool(allocator(device), number.value), bool(captured.value)))
    if not parts:
        raise InvalidArgumentError(f"there is no pool {pool_id}: keep its MemPool or graph alive")
    return parts


def _nccl_registers_graphs() -> bool:
    return (
        os.environ.get("NCCL_GRAPH_REGISTER") != "0"
        and torch.distributed.is_available()
        and torch.distributed.is_initialized()
        and "nccl" in torch.distributed.get_backend_config()
    )
