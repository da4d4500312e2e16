"""Rewrites the chart, and each section between <!-- figures: NAME --> and <!-- end -->.

usage: python3 -m perf.figures PEERS_JSON BENCH_JSON CHECKOUT
"""

import json
import sys
from pathlib import Path

from perf.figures import chart, markdown, memory, speed

_PAGES = ("docs/performance.md", "README.md")


def main(peers_file: Path, bench_file: Path, checkout: Path) -> None:
    peers = json.loads(peers_file.read_text())
    bench = json.loads(bench_file.read_text())
    traces = memory.read_traces(peers)
    runs = speed.read_runs(bench)
    sections = memory.sections(traces) | speed.sections(runs)
    sections["setting"] = speed.describe_setting(bench["context"], peers["versions"])
    sections["headline"] = memory.headline(traces) + "\n\n" + speed.headline(runs)
    sections["losses"] = "\n".join(memory.losses(traces) + speed.losses(runs))

    (checkout / "docs/performance.svg").write_text(chart.draw(traces))
    for page in (checkout / name for name in _PAGES):
        markdown.rewrite(page, sections)
    print(f"Rewrote the figures in {checkout / _PAGES[0]}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
