"""Operations on tensors that have overflowed to the host, checked against the same on the device.

The operands are small whole numbers, so that no result depends on the order of a sum.
"""

import os
from collections.abc import Callable

import torch
import torch.distributed as dist
from perf.training import device
from perf.training.results import DIFFER, EQUAL, SKIPPED

import unfrag

Operation = Callable[[torch.Tensor], torch.Tensor]

_SIDE = 2048
_MIB = 2**20


def products(matrix: torch.Tensor) -> torch.Tensor:
    """The two types take different kernels."""
    halves = matrix.half()
    return matrix @ matrix + halves @ halves.T


def atomics(matrix: torch.Tensor) -> torch.Tensor:
    rows = torch.arange(_SIDE, device="cuda") % 8
    return torch.zeros_like(matrix).index_add_(0, rows, matrix)


def copies(matrix: torch.Tensor) -> torch.Tensor:
    """Directly, through a small tensor that stays on the device, and through pinned memory."""
    copy = matrix.clone()
    copy[:8].copy_(matrix[-8:].clone())
    pinned = torch.empty(matrix.shape, pin_memory=True).copy_(copy, non_blocking=True)
    torch.cuda.synchronize()
    return pinned.cuda(non_blocking=True)


def nccl(matrix: torch.Tensor) -> torch.Tensor:
    if not dist.is_initialized():
        os.environ["NCCL_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    gathered = torch.empty_like(matrix)
    dist.all_gather_into_tensor(gathered, matrix)
    # On one rank, only a sum that scales runs a kernel.
    dist.all_reduce(gathered, dist._make_nccl_premul_sum(2.0))
    return gathered


def overflowed_bytes() -> int:
    return int(unfrag.allocator(0).stats()["overflowed_bytes"])


def _fill_device() -> list[torch.Tensor]:
    """Tensors smaller than any operand, up to the first that overflows."""
    torch.cuda.empty_cache()
    device.leave_only(1024 * _MIB)
    fillers = []
    while overflowed_bytes() == 0:
        fillers.append(torch.empty(4 * _MIB, dtype=torch.uint8, device="cuda"))
    return fillers


def check(name: str) -> str:
    operation: Operation = globals()[name]
    if device.is_simulated() and operation is not copies:
        return f"{SKIPPED}, as the simulator runs no kernels"
    numbers = torch.randint(-2, 3, (_SIDE, _SIDE), dtype=torch.float32)
    expected = operation(numbers.cuda()).cpu()

    fillers = _fill_device()
    matrix = numbers.cuda()
    result = operation(matrix)
    if not all(device.is_host_memory(tensor.data_ptr()) for tensor in (matrix, result)):
        raise RuntimeError(f"the tensors did not overflow, after {len(fillers)} fillers")
    return EQUAL if torch.equal(result.cpu(), expected) else DIFFER
