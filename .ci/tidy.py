"""Runs clang-tidy over the unity files of build/, and over the PyTorch adapter as one more.

usage: tidy.py JOBS < SOURCES

SOURCES are all the project's C and C++ sources, each ended by a null. One that no unity file
includes is an error, so that nothing escapes the checks. Needs a Python that has PyTorch.
"""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from unfrag.torch._build import compiler_flags

BUILD = Path("build").resolve()
ADAPTER = Path("lib/hosts/torch").resolve()


def sources_of(unit: Path) -> frozenset[Path]:
    if not unit.is_relative_to(BUILD):
        return frozenset([unit])
    return frozenset(map(Path, re.findall(r'^#include "(.+)"', unit.read_text(), re.M)))


def adapter_unit() -> Path:
    unit = BUILD / "torch_adapter.cc"
    sources = [*sorted(ADAPTER.glob("*.cc")), Path("lib/hosts/torch/libtorch/install.cc").resolve()]
    unit.write_text("".join(f'#include "{source}"\n' for source in sources))
    return unit


def check(unit: Path, flags: list[str]) -> bool:
    start = time.monotonic()
    # The sanitizer stages hold the compiler's own warnings to account.
    command = ["clang-tidy-22", "--quiet", "--extra-arg=-w", str(unit), *flags]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    findings = f"{result.stdout}Status {result.returncode}:" if result.returncode != 0 else ""
    print(f"{findings}{time.monotonic() - start:4.0f} s {unit}", flush=True)
    return result.returncode == 0


def main() -> int:
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    flags = {Path(command["file"]): ["-p", str(BUILD)] for command in commands}
    flags[adapter_unit()] = ["--", *compiler_flags(), f"-iquote{ADAPTER}"]

    unchecked = {Path(name).resolve() for name in sys.stdin.read().split("\0") if name}
    units = []
    for unit in sorted(flags, key=lambda unit: -len(sources_of(unit))):
        if sources_of(unit) & unchecked:
            units.append(unit)
            unchecked -= sources_of(unit)
    for source in sorted(unchecked):
        print(f"error: no target builds {source}, so clang-tidy cannot check it")

    with ThreadPoolExecutor(int(sys.argv[1])) as pool:
        clean = list(pool.map(lambda unit: check(unit, flags[unit]), units))
    print(f"clang-tidy: {clean.count(True)} passed, {clean.count(False) + len(unchecked)} failed")
    return 0 if all(clean) and not unchecked else 1


if __name__ == "__main__":
    sys.exit(main())
