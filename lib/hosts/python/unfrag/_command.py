"""The `unfrag` command: hands over to the compiled tool in this package, or to the launcher."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from unfrag import _native

TOOL_COMMANDS = ("demo", "doctor", "fit", "replay", "report", "stress")


def become(executable: str | Path, arguments: list[str]) -> NoReturn:
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(executable, arguments)
    except OSError as error:
        print(f"unfrag: cannot run {executable}: {error.strerror}", file=sys.stderr)
        sys.exit(2)


def run_tool(arguments: list[str]) -> NoReturn:
    tool = Path(__file__).with_name("bin") / "unfrag"
    if not tool.exists():  # In a checkout, it is in the build folder.
        tool = _native.library_path().parents[1] / "bin" / "unfrag"
    become(tool, [str(tool), *arguments])


def main() -> None:
    arguments = sys.argv[1:]
    if arguments and (arguments[0] == "-m" or arguments[0].endswith(".py")):
        become(sys.executable, [sys.executable, "-m", "unfrag", *arguments])
    run_tool(arguments)
