"""The host's memory, which a trial that pins much of it must not use up."""

import re
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def _field(path: Path, name: str) -> int:
    return int(re.findall(rf"^{name}\s+(\d+)", path.read_text(), re.M)[0])


def available_bytes() -> int:
    """In a container, within its limit too."""
    available = 1024 * _field(Path("/proc/meminfo"), "MemAvailable:")
    limit = _CGROUP / "memory.max"
    if not limit.exists() or not limit.read_text().strip().isdigit():
        return available
    reclaimable = _field(_CGROUP / "memory.stat", "inactive_file")
    used = int((_CGROUP / "memory.current").read_text()) - reclaimable
    return min(available, int(limit.read_text()) - used)
