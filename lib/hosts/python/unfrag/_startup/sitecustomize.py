"""Stands in for unfrag.pth, through PYTHONPATH, where the package is not in a site folder."""

import importlib.util
import os
import sys
from importlib.machinery import PathFinder

_FOLDER = os.path.dirname(__file__)


def _load(name: str, path: list[str]) -> None:
    spec = PathFinder.find_spec(name, path)
    if spec is not None and spec.loader is not None:
        module = importlib.util.module_from_spec(spec)
        sys.modules[name] = module
        spec.loader.exec_module(module)


sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
_load("sitecustomize", sys.path)  # The one that this file hides.

# This may be the interpreter of some other environment.
if sys.version_info >= (3, 10):  # noqa: UP036
    if importlib.util.find_spec("unfrag") is None:
        _load("unfrag", [os.path.dirname(os.path.dirname(_FOLDER))])
    importlib.import_module("unfrag._hooks").follow_environment()
