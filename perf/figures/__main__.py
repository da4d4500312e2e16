"""Rewrites the charts, and each section between <!-- figures: NAME --> and <!-- end -->.

usage: python3 -m perf.figures PEERS_JSON BENCH_JSON CHECKOUT
"""

import json
import sys
from pathlib import Path

from perf.figures import gpu, markdown, memory, speed

_GPU_RESULTS = Path(__file__).parents[1] / "results"


def main(peers_file: Path, bench_file: Path, checkout: Path) -> None:
    peers = json.loads(peers_file.read_text())
    bench = json.loads(bench_file.read_text())
    traces = memory.read_traces(peers)
    runs = speed.read_runs(bench)
    sections = memory.sections(traces) | speed.sections(runs)
    sections["setting"] = speed.describe_setting(bench["context"], peers["versions"])
    sections["headline"] = memory.headline(traces) + "\n\n" + speed.headline(runs)
    sections["losses"] = "\n".join(memory.losses(traces) + speed.losses(runs))

    (checkout / "docs/performance.svg").write_text(memory.draw(traces))
    markdown.rewrite(checkout, sections)
    gpu.rewrite(_GPU_RESULTS, checkout)
    print(f"Rewrote the figures in {checkout / 'README.md'} and {checkout / 'docs'}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
