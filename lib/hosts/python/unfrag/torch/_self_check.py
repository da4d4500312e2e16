"""Takes each kind of call from PyTorch through the adapter once. It launches no kernel."""

import contextlib

import torch

from unfrag._allocator import allocator
from unfrag._errors import Error

_BYTES = 8 << 20


def run(device: int) -> None:
    """Leaves a memory limit behind, so it is for a process that then ends."""
    torch.cuda.set_device(device)
    _check_a_tensor(device)
    torch.cuda.empty_cache()
    _expect(torch.cuda.memory_reserved() == 0, "empty_cache() kept memory")
    _check_a_graph()
    _check_running_out()
    allocator(device).audit()


def _check_a_tensor(device: int) -> None:
    data = _random_bytes()
    tensor = data.cuda()
    _expect(allocator(device).stats()["live_bytes"] == _BYTES, "unfrag did not serve a tensor")
    _expect(torch.cuda.memory_allocated() == _BYTES, "memory_allocated() is wrong")
    _expect(len(torch.cuda.memory_snapshot()) > 0, "memory_snapshot() is empty")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    tensor.record_stream(side)
    with torch.cuda.stream(side):
        _expect(torch.equal(tensor.cpu(), data), "a tensor lost its bytes")


def _check_a_graph() -> None:
    source, result = _empty(_BYTES), _empty(_BYTES)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result.copy_(source.clone())
    data = _random_bytes()
    source.copy_(data)
    graph.replay()
    _expect(torch.equal(result.cpu(), data), "a graph gave a wrong result")


def _check_running_out() -> None:
    limit = 16 * _BYTES
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    with contextlib.suppress(torch.OutOfMemoryError):
        _empty(2 * limit)
        raise Error("set_per_process_memory_fraction() set no limit")


def _empty(size: int) -> "torch.Tensor":
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def _random_bytes() -> "torch.Tensor":
    return torch.randint(256, (_BYTES,), dtype=torch.uint8, device="cpu")


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Error(otherwise)
