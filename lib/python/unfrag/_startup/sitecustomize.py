"""Carries `python -m unfrag` into the Python processes that a script starts, through PYTHONPATH."""

import importlib.util
import os
import sys
from importlib.machinery import PathFinder


def _run_shadowed_sitecustomize() -> None:
    spec = PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = importlib.util.module_from_spec(spec)
        sys.modules["sitecustomize"] = module
        spec.loader.exec_module(module)


sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_run_shadowed_sitecustomize()

# The script may also start the interpreter of some other environment.
if importlib.util.find_spec("unfrag") is not None:
    from unfrag import _hooks, _settings

    if not _settings.switched_off():
        _hooks.install_on_import()
