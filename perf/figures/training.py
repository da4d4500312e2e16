"""Adds the results of `./run train` on a GPU to the project, and rewrites the pages from them.

They replace older results of the same jobs on the same card.

usage: python3 -m perf.figures.training TRAINING_JSON CHECKOUT
"""

import itertools
import sys
from pathlib import Path

from perf.figures import gpu
from perf.training.results import SKIPPED, Comparison


def _drop_replaced(folder: Path, new: Comparison) -> None:
    measured = {trial.workload for trial in new.trials}
    for path in sorted(folder.glob("*.json")):
        old = Comparison.read(path)
        if gpu.card(old) == gpu.card(new):
            old.trials = [trial for trial in old.trials if trial.workload not in measured]
            if old.trials:
                old.write(path)
            else:
                path.unlink()


def main(results: Path, checkout: Path) -> None:
    try:
        new = Comparison.read(results)
    except (OSError, ValueError, TypeError, KeyError) as error:
        sys.exit(f"{results} is not the JSON of ./run train: {error}")
    new.trials = [trial for trial in new.trials if trial.outcome != SKIPPED]
    if new.simulated or not new.trials:
        sys.exit(f"{results} holds no trial that ran on a GPU")
    folder = checkout / "perf/results"
    _drop_replaced(folder, new)
    stem = "".join(filter(str.isalnum, gpu.card(new).lower()))
    paths = (folder / f"{stem}-{number}.json" for number in itertools.count(1))
    new.write(next(path for path in paths if not path.exists()))
    gpu.rewrite(folder, checkout)
    print(f"Updated {folder}, and the figures from a GPU in README.md and docs/")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
