"""Times torch.multiprocessing under each allocator, in turns, and prints a table.

    ./run bench sharing

That runs on the simulator, where only the work outside the driver is real, and where PyTorch's
default allocator cannot send at all. Set UNFRAG_TEST_DEVICE to use a GPU.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict

_LOADS = {
    "300 of 4 KiB": (300, 4 << 10),
    "100 of 3 MiB": (100, 3 << 20),
    "1 of 2 GiB": (1, 2 << 30),
}
_SETTINGS = {"unfrag": "", "expandable_segments": "expandable_segments:True", "default": ""}


class _Contender:
    """A process of sender.py."""

    def __init__(self, allocator: str) -> None:
        self.allocator = allocator
        self.results: dict[str, list[tuple[float, int | None]]] = defaultdict(list)
        self.failure = ""
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-m", "perf.sharing.sender", allocator],
            env=os.environ
            | {"UNFRAG_ENABLE": "0", "PYTORCH_CUDA_ALLOC_CONF": _SETTINGS[allocator]},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )

    def send(self, load: str) -> None:
        if self.failure:
            return
        assert self._process.stdin is not None and self._process.stdout is not None
        print(json.dumps(_LOADS[load]), file=self._process.stdin, flush=True)
        if line := self._process.stdout.readline():
            self.results[load].append(json.loads(line))
        else:
            self._errors.seek(0)
            self.failure = next((one for one in self._errors if "Error" in one), "it ended").strip()

    def close(self) -> None:
        self._process.communicate()

    def describe(self, load: str) -> str:
        timed = self.results[load][1:]  # The first round warms up.
        if not timed:
            return "failed"
        milliseconds = 1000 * statistics.median(seconds for seconds, _ in timed)
        imports = timed[-1][1]
        return f"{milliseconds:.1f} ms" + ("" if imports is None else f", {imports} imported")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m perf.sharing",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--rounds", type=int, default=9, help="the table gives their median")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")

    contenders = [_Contender(allocator) for allocator in _SETTINGS]
    for load in _LOADS:
        for _ in range(rounds + 1):
            for contender in contenders:
                contender.send(load)
    print(f"| Tensors | {' | '.join(_SETTINGS)} |\n|---|{'--:|' * len(_SETTINGS)}")
    for load in _LOADS:
        print(f"| {load} | {' | '.join(contender.describe(load) for contender in contenders)} |")
    for contender in contenders:
        contender.close()
        if contender.failure:
            print(f"{contender.allocator} failed: {contender.failure}")
    sys.exit(bool(contenders[0].failure))


if __name__ == "__main__":
    main()
