"""usage: python -m unfrag SCRIPT [ARGUMENTS...]
       python -m unfrag -m MODULE [ARGUMENTS...]
       python -m unfrag PROGRAM [ARGUMENTS...]      one on PATH, such as torchrun or accelerate

Runs an unchanged program, and the Python processes that it starts, with unfrag as the allocator of
PyTorch and CuPy. Options come from the environment: UNFRAG=budget=24GiB or UNFRAG=off.

The commands of `unfrag --help` work here too, as in: python -m unfrag report snapshot.pickle
"""

import builtins
import os
import pkgutil
import runpy
import shutil
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

from unfrag import _command, _hooks, _settings
from unfrag._errors import Error


def _switch_on() -> None:
    if _settings.switched_off():
        return
    try:
        _settings.check()
    except Error as error:
        _command.refuse(error)
    for framework in _settings.FRAMEWORKS:
        _hooks.install_on_import(framework, optional=False)
        _settings.pass_to_children(framework, {})


def _is_python(path: str) -> bool:
    if os.path.isdir(path):
        return os.path.exists(os.path.join(path, "__main__.py"))
    if not os.path.exists(path):
        return False
    if path.endswith(".py") or not os.access(path, os.X_OK) or not os.path.isfile(path):
        return True
    with open(path, "rb") as file:
        first_line = file.readline(256)
    return b"python" in first_line or not first_line.startswith((b"#!", b"\x7fELF"))


def _new_main_module() -> ModuleType:
    """It stays for good, unlike runpy's: threads and exit handlers may yet pickle its classes."""
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.modules["__main__"] = main
    return main


def _run_module(name: str, *, alter_argv: bool) -> None:
    _new_main_module()
    runpy._run_module_as_main(name, alter_argv)  # type: ignore[attr-defined]  # As python -m does.


def _run_script(script: str) -> None:
    path = os.path.abspath(script)
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        del sys.path[0]
        if pkgutil.get_importer(path) is None:
            sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    if pkgutil.get_importer(path) is not None:  # A folder or a zip file.
        sys.path.insert(0, path)
        _run_module("__main__", alter_argv=False)
        return
    with open(path, "rb") as file:
        code = pkgutil.read_code(file) if path.endswith(".pyc") else None
        code = code or compile(file.read(), path, "exec", dont_inherit=True)
    main = vars(_new_main_module())
    main.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(code, main)


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__, end="")
        return
    as_module = arguments[:1] == ["-m"]
    if as_module:
        del arguments[0]
    elif arguments == ["--version"]:
        _command.run(arguments)
    if not arguments or arguments[0].startswith("-"):
        _command.refuse(f"name a program to run\n\n{__doc__}")

    program = arguments[0]
    if as_module or _is_python(program):
        _switch_on()
        sys.argv = arguments
        _run_module(program, alter_argv=True) if as_module else _run_script(program)
    elif program in _command.COMMANDS:
        _command.run(arguments)
    elif executable := shutil.which(program) or shutil.which(os.path.abspath(program)):
        _switch_on()
        _command.become(executable, arguments)
    else:
        _command.refuse(f"cannot run {program!r}: no such file, nor program on PATH\n\n{__doc__}")


if __name__ == "__main__":
    main()
