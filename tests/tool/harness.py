"""What the tests of the `unfrag` command share."""

import json
import os
import pickle
import subprocess
import tempfile
import unittest
from pathlib import Path

TOOL = os.environ["UNFRAG_TOOL"]
DATA = Path(__file__).resolve().parent / "data"
TRACES = DATA.parents[2] / "perf" / "traces"
MIB = 1 << 20
HEADER = "op,id,bytes,stream\n"

# Fills 1 GiB, frees every other block, and asks at line 50 for the free half in one piece.
CHECKERBOARD = (
    HEADER
    + "".join(f"alloc,{i},{32 * MIB},0\n" for i in range(32))
    + "".join(f"free,{i},,\n" for i in range(0, 32, 2))
    + f"alloc,32,{512 * MIB},0\n"
)


def event(action, address, size, **more):
    """An entry of a PyTorch snapshot's history."""
    return {"action": action, "addr": address, "size": size, "stream": 0, **more}


def segment(address, blocks, device=0):
    """A segment of a PyTorch snapshot. Each block is (size, requested size or None if free)."""
    entries, end = [], address
    for size, requested in blocks:
        state = "inactive" if requested is None else "active_allocated"
        entries.append(
            {"address": end, "size": size, "requested_size": requested or 0, "state": state}
        )
        end += size
    return {
        "device": device,
        "address": address,
        "total_size": end - address,
        "stream": 0,
        "blocks": entries,
    }


def failed_snapshot(request, device_free=16 * MIB):
    """PyTorch held two free stretches of 64 MiB around 32 MiB of weights, and refused a request."""

    def frames(function, line, layer):
        inside = {"name": layer, "filename": "/env/site-packages/torch/nn.py", "line": 1}
        return [inside] * 40 + [{"name": function, "filename": "train.py", "line": line}]

    history = [event("segment_alloc", 0, 160 * MIB)]
    for address, layer in (64 * MIB, "linear"), (80 * MIB, "conv"):
        history.append(event("alloc", address, 16 * MIB, frames=frames("load", 3, layer)))
    history.append(
        event("oom", 0, request, device_free=device_free, frames=frames("step", 9, "linear"))
    )
    blocks = [(64 * MIB, None), (16 * MIB, 16 * MIB), (16 * MIB, 16 * MIB), (64 * MIB, None)]
    return {"segments": [segment(0, blocks)], "device_traces": [history]}


class ToolTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def write(self, content, name="input"):
        """Saves text or bytes as they are, and anything else as a pickle."""
        if not isinstance(content, (str, bytes)):
            content = pickle.dumps(content)
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def unfrag(self, command, *arguments, status=0, **more):
        done = subprocess.run(
            [TOOL, command, "--device", "sim", *map(str, arguments)],
            capture_output=True,
            errors="replace",
            cwd=self.folder,
            **more,
        )
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    def json(self, *arguments, **more):
        return json.loads(self.unfrag(*arguments, "--json", **more).stdout)

    def assert_refused(self, cause, *arguments):
        done = self.unfrag(*arguments, status=2)
        self.assertIn(cause, done.stderr)
        self.assertEqual(done.stdout, "")
