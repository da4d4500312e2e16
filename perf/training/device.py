"""The device as its driver sees it, past whichever allocator PyTorch has."""

import ctypes

import torch

_MEMORY_TYPE_ATTRIBUTE = 2
_HOST_MEMORY = 1


def is_simulated() -> bool:
    return hasattr(ctypes.CDLL(None), "unfrag_sim_counter")


def check_simulator() -> None:
    """Raises if the simulator has seen a breach of the driver's rules."""
    report = ctypes.CDLL(None).unfrag_sim_report
    report.restype = ctypes.c_char_p
    if text := report(ctypes.c_uint64(0)):
        raise RuntimeError(text.decode())


def free_bytes() -> int:
    return int(torch.cuda.mem_get_info()[0])


def is_host_memory(address: int) -> bool:
    kind = ctypes.c_uint()
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuPointerGetAttribute(
        ctypes.byref(kind), _MEMORY_TYPE_ATTRIBUTE, ctypes.c_uint64(address)
    )
    return kind.value == _HOST_MEMORY


def leave_only(room: int) -> None:
    """Takes the rest of the device's memory, until the process ends."""
    ballast = free_bytes() - room
    if ballast <= 0:
        return
    address = ctypes.c_uint64()
    driver = ctypes.CDLL("libcuda.so.1")
    if error := driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(ballast)):
        raise RuntimeError(f"cannot take a ballast of {ballast} bytes: CUDA error {error}")
