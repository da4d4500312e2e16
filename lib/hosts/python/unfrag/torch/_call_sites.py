"""Tells the out-of-memory error which lines of the user's own code hold the memory."""

import ctypes
import re
from collections import Counter
from typing import Any

import torch

from unfrag.torch import _adapter, _spill

_LISTED_SITES = 5
# Installed packages, Python's own library, and code that PyTorch generates.
_LIBRARY_FILE = re.compile(
    r"/(site|dist)-packages/|/lib/python3|/torchinductor_|^<frozen |^<eval_with_key>"
)


def register() -> None:
    _adapter.call("set_call_site_lister", ctypes.cast(_write_list, ctypes.c_void_p).value or 0)
    _spill.register()


@ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int64, ctypes.c_void_p, ctypes.c_size_t)  # type: ignore[untyped-decorator]
def _write_list(device: int, destination: int, most_bytes: int) -> int:
    try:
        text = _list(device).encode(errors="replace")
    except BaseException:  # Nothing can pass through C++, and the error is of use without this.
        return 0
    if len(text) > most_bytes:
        return 0
    ctypes.memmove(destination, text, len(text))
    return len(text)


def _list(device: int) -> str:
    sizes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for segment in torch.cuda.memory_snapshot(include_traces=False):
        for block in segment["blocks"] if segment["device"] == device else ():
            if block["state"] == "active_allocated":
                site = _call_site(block["frames"])
                sizes[site] += block["requested_size"]
                counts[site] += 1
    rows = (
        f"  {size / 2**20:8.2f} MiB  in {counts[site]} from {site}\n"
        for site, size in sizes.most_common(_LISTED_SITES)
    )
    return "Live blocks, by call site:\n" + "".join(rows)


def _call_site(frames: list[dict[str, Any]]) -> str:
    python = [frame for frame in frames if re.search(r"\.py$|^<", frame["filename"])]
    own = [frame for frame in python if not _LIBRARY_FILE.search(frame["filename"])]
    if not python:
        return "the backward pass, other C++ code, or before the history began"
    return "{name} ({filename}:{line})".format_map((own or python)[0])
