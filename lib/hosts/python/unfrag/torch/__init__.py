"""Makes PyTorch allocate from the shared allocators: call `install()` before CUDA starts."""

from unfrag.torch._growable import GrowableTensor
from unfrag.torch._install import install
from unfrag.torch._install import take_over as _take_over  # noqa: F401
from unfrag.torch._sleep import sleep, wake
from unfrag.torch._spill import SpillStats, spill_stats

__all__ = ["GrowableTensor", "SpillStats", "install", "sleep", "spill_stats", "wake"]
