#!/usr/bin/env python3
"""Shows that the model test can fail: plants each bug of planted_bugs.txt in the core, one at a
time, and reports whether the test's traces or programs catch it. Builds in build-planted/."""

import argparse
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build-planted"
PLANTED = BUILD / "planted.cc"


@dataclass
class Bug:
    name: str
    path: str
    user: str
    right: str
    wrong: str

    def planted(self) -> str:
        """The file with the bug in it. Any white space matches any other."""
        pattern = r"\s+".join(map(re.escape, self.right.split()))
        text, count = re.subn(pattern, lambda _: self.wrong, (ROOT / self.path).read_text())
        if count != 1:
            sys.exit(f"{self.name}: {self.path} has '{self.right}' {count} times, not once")
        # An inline function needs a source file that uses it.
        user = self.user or f"{self.path[:-2]}.cc"
        return text + (f'#include "{user}"\n' if self.path.endswith(".h") else "")


def read_bugs() -> list[Bug]:
    text = Path(__file__).with_name("planted_bugs.txt").read_text()
    bugs = []
    for entry in text.split("\n\n")[1:]:
        title, right, wrong = entry.strip().split("\n")
        name, files = title.split(": ")
        path, _, user = files.partition(" in ")
        bugs.append(Bug(name, path, user, right.removeprefix("-"), wrong.removeprefix("+")))
    return bugs


def run_quietly(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stdout + result.stderr)


def configure() -> None:
    BUILD.mkdir(exist_ok=True)
    PLANTED.touch()
    options = ["-DCMAKE_UNITY_BUILD=ON", f"-DUNFRAG_PLANTED_FILE={PLANTED}"]
    run_quietly("cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", *options)


def first_failure(source: str) -> str | None:
    PLANTED.write_text(source)
    run_quietly("cmake", "--build", BUILD, "--target", "model_test_planted")
    program = BUILD / "bin" / "model_test_planted"
    traces = sorted(Path(__file__).with_name("traces").glob("*.txt"))
    for argument in [*traces, "--no-shrink"]:
        result = subprocess.run([program, argument], capture_output=True, text=True)
        if result.returncode != 0:
            lines = result.stdout.splitlines()[:2] or [f"{argument}: a crash"]
            return " ".join(line.removeprefix("# ") for line in lines)
    return None


def is_caught(bug: Bug) -> bool:
    failure = first_failure(bug.planted())
    print(f"{bug.name}\n    {failure or 'SURVIVED'}", flush=True)
    return failure is not None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="plant only bugs whose names hold one of these")
    parser.add_argument("--check", action="store_true", help="only see that each edit applies")
    arguments = parser.parse_args()
    bugs = [bug for bug in read_bugs() if any(w in bug.name for w in arguments.words or [""])]
    if not bugs:
        parser.error("no bug has such a name")
    for bug in bugs:
        bug.planted()
    if arguments.check:
        return

    configure()
    caught = sum(map(is_caught, bugs))
    if failure := first_failure(""):
        sys.exit(f"The test fails with no bug planted: {failure}")
    print(f"{caught} of {len(bugs)} planted bugs were caught.")
    sys.exit(caught != len(bugs))


if __name__ == "__main__":
    main()
