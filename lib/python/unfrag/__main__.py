"""usage: python -m unfrag SCRIPT [ARGUMENTS...]
       python -m unfrag -m MODULE [ARGUMENTS...]
       torchrun --nproc-per-node 8 -m unfrag SCRIPT [ARGUMENTS...]

Runs an unchanged program, and the Python processes that it starts, with unfrag as the allocator of
PyTorch and CuPy. Options come from the environment: UNFRAG=budget=24GiB,slack=1% or UNFRAG=off.
To replay traces or check a machine, see `unfrag --help`.
"""

import os
import runpy
import sys
from pathlib import Path
from typing import NoReturn

from unfrag import _hooks, _settings
from unfrag._errors import Error


def _refuse(reason: object) -> NoReturn:
    print(f"unfrag: {reason}", file=sys.stderr)
    sys.exit(2)


def _install_here_and_in_children() -> None:
    try:
        _settings.configure({})
    except Error as error:
        _refuse(error)
    _hooks.install_on_import()
    startup = str(Path(__file__).with_name("_startup"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, os.getenv("PYTHONPATH")]))


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__, end="")
        return
    as_module = arguments[:1] == ["-m"]
    if as_module:
        del arguments[0]
    if not arguments or arguments[0].startswith("-"):
        _refuse(f"name a program to run\n\n{__doc__}")
    program = arguments[0]
    if not as_module and not os.path.exists(program):
        _refuse(f"cannot open {program!r}: no such file\n\n{__doc__}")
    if not _settings.switched_off():
        _install_here_and_in_children()

    sys.argv = arguments
    if as_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
        return
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = os.path.dirname(os.path.realpath(program))
    runpy.run_path(os.path.abspath(program), run_name="__main__")


if __name__ == "__main__":
    main()
