"""A sender and its receiver, under one allocator. Sends the loads that standard input names."""

import ctypes
import json
import sys
import time
from multiprocessing.connection import Connection

import torch
import torch.multiprocessing

import unfrag.torch

_MARK = 5


def _imported_handles() -> int | None:
    """Only the simulator counts them."""
    counter = getattr(ctypes.CDLL(None), "unfrag_sim_counter", None)
    return None if counter is None else int(counter(b"cuMemImportFromShareableHandle"))


def _receive(link: Connection) -> None:
    torch.empty(1, device="cuda")
    while True:
        before = _imported_handles()
        link.send("ready")
        tensors = link.recv()
        link.send("received")
        if any(tensor[-1].cpu() != _MARK for tensor in tensors):
            raise RuntimeError("a tensor arrived with the wrong bytes")
        del tensors
        after = _imported_handles()
        link.send(None if before is None or after is None else after - before)


def _send(link: Connection, count: int, size: int) -> tuple[float, int | None]:
    """The seconds from the first pickling until the receiver has every tensor, and its imports."""
    tensors = [torch.empty(size, dtype=torch.uint8, device="cuda") for _ in range(count)]
    for tensor in tensors:
        tensor[-1:].copy_(torch.tensor([_MARK], dtype=torch.uint8))
    torch.cuda.synchronize()
    link.recv()
    start = time.perf_counter()
    link.send(tensors)
    link.recv()
    return time.perf_counter() - start, link.recv()


def main(allocator: str) -> None:
    if allocator == "unfrag" and not unfrag.torch.install():
        sys.exit("unfrag is switched off")
    context = torch.multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    context.Process(target=_receive, args=(theirs,), daemon=True).start()  # Before CUDA starts.
    theirs.close()
    for line in sys.stdin:
        result = _send(ours, *json.loads(line))
        torch.cuda.ipc_collect()
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
