"""The `unfrag` command: hands over to the compiled tool in this package, or to the launcher.

What concerns this Python's frameworks is done here.
"""

import argparse
import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from unfrag import _compiler, _doctor, _native
from unfrag._errors import Error

TOOL_COMMANDS = ("demo", "doctor", "fit", "replay", "report", "stress")
COMMANDS = (*TOOL_COMMANDS, "compile")


def refuse(reason: object) -> NoReturn:
    print(f"unfrag: {reason}", file=sys.stderr)
    sys.exit(2)


def become(executable: str | Path, arguments: list[str]) -> NoReturn:
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(executable, arguments)
    except OSError as error:
        refuse(f"cannot run {executable}: {error.strerror}")


def run(arguments: list[str]) -> NoReturn:
    if arguments[:1] == ["compile"]:
        _compile(arguments[1:])
    tool = Path(__file__).with_name("bin") / "unfrag"
    if not tool.exists():  # In a checkout, it is in the build folder.
        tool = _native.library_path().parents[1] / "bin" / "unfrag"
    if not os.access(tool, os.X_OK):
        refuse(f"cannot run {tool}")
    if arguments[:1] == ["doctor"]:
        sys.exit(_doctor.run(tool, arguments[1:]))
    if arguments in (["-h"], ["--help"]):
        status = subprocess.call([tool, *arguments])
        print("To compile PyTorch's adapter ahead of time: unfrag compile")
        sys.exit(status)
    become(tool, [str(tool), *arguments])


def _compile(arguments: list[str]) -> NoReturn:
    parser = argparse.ArgumentParser(
        prog="unfrag compile",
        description="Compiles the adapter for PyTorch into this package, unless it has one that "
        "fits. Programs then need no compiler and no writable folder.",
    )
    parser.add_argument(
        "--torch", type=Path, metavar="FOLDER", help="PyTorch's package (default: this Python's)"
    )
    folder = parser.parse_args(arguments).torch or _installed_torch()
    adapters = _compiler.PACKAGED_ADAPTERS
    try:
        pytorch = _compiler.Pytorch.at(folder)
        adapter = _compiler.find(pytorch, adapters) or _compiler.compile_into_package(pytorch)
    except Error as error:
        refuse(error)
    except OSError as error:
        refuse(f"cannot write to {adapters} ({error.strerror}): run this as the folder's owner")
    print(f"PyTorch {pytorch.version} has its adapter in the package: {adapter.name}")
    sys.exit(0)


def _installed_torch() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        refuse(f"PyTorch is not installed for {sys.executable}")
    return Path(spec.origin).parent


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Stops as the tool does, with no traceback.
    arguments = sys.argv[1:]
    if arguments and (arguments[0] == "-m" or arguments[0].endswith(".py")):
        become(sys.executable, [sys.executable, "-m", "unfrag", *arguments])
    run(arguments)
