"""Checks what `./run figures` made of the sample traces. No time is looked at.

usage: check.py PEERS_JSON PAGE
"""

import json
import re
import sys
from pathlib import Path

# PyTorch 2.10 on a driver and a replay loop that share no code with ours. By trace and mode: peak
# bytes with plenty of memory, the same with the host ahead, and host waits when tight.
REFERENCE = {
    "llama-fsdp1": {
        "default": (30836523008, 42066771968, None),
        "expandable": (23867686912, 36576428032, 3097),
    },
    "vit-infer": {
        "default": (7467958272, 7467958272, None),
        "expandable": (4806672384, 4806672384, 47),
    },
}


def check_trace(trace):
    allocators = trace["allocators"]
    assert set(allocators) == {"unfrag", "unfrag_lean", "expandable", "default", "rmm"}
    for name, figures in allocators.items():
        assert figures["roomy"]["completed"] and figures["lagging"]["completed"], name
        assert figures["roomy"]["peak_physical_bytes"] >= trace["peak_live_bytes"], name
        assert figures["roomy"]["capacity_bytes"] >> 30 in (48, 80, 141), name
        assert figures["smallest_capacity_bytes"] >= trace["peak_live_bytes"], name
        assert figures["tight"]["peak_physical_bytes"] <= figures["tight"]["capacity_bytes"], name
    for mode, expected in REFERENCE[trace["name"]].items():
        figures = allocators[mode]
        found = (
            figures["roomy"]["peak_physical_bytes"],
            figures["lagging"]["peak_physical_bytes"],
            figures["tight"].get("host_waits"),
        )
        assert found == expected, (trace["name"], mode, found)


def main(peers_file, page_file):
    peers = json.loads(peers_file.read_text())
    assert peers["left_out"] == {"cuda_malloc_async": "needs a GPU"}, peers["left_out"]
    for trace in peers["traces"]:
        check_trace(trace)
    held = re.search(r"figures: held -->(.*?)<!--", page_file.read_text(), re.DOTALL)[1]
    rows = re.findall(r"^\| (\S+) \| \d", held, re.MULTILINE)
    assert sorted(rows) == sorted(trace["name"] for trace in peers["traces"]), rows
    print(f"{len(rows)} traces passed")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
