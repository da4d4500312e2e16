"""Installs the allocator in each framework as soon as a program has imported it.

Importing the frameworks ourselves would be simpler, but scripts set environment variables first.
"""

import contextlib
import enum
import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from unfrag import _alloc_conf, _settings
from unfrag._errors import InvalidArgumentError, UnavailableError


class _Wish(enum.IntEnum):
    """How much the user wants unfrag in a framework."""

    UNSTATED = 0  # They gave options and nothing else, and must hear if those go unused.
    IF_POSSIBLE = 1  # A failure is a warning, and the framework keeps its own allocator.
    REQUIRED = 2


class _Watcher:
    """An entry of sys.meta_path that acts once a framework is loaded, and its adapter is not."""

    def __init__(self, framework: str) -> None:
        self.framework = framework
        self.wish = _Wish.UNSTATED
        self._granted: _Wish | None = None
        self._adapter = f"unfrag.{framework}"
        self._searching = False
        self._loading = 0

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._done() or self._searching or name not in (self.framework, self._adapter):
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            watched: Any = _WatchedLoader(spec.loader, self)
            spec.loader = watched
        return spec

    def load(self, loader: Any, module: ModuleType) -> None:
        # Before the import: PyTorch cannot be imported again after an error at its end.
        with contextlib.suppress(UnavailableError):  # Installing will say so.
            _settings.check()
        self._loading += 1
        try:
            loader.exec_module(module)
        finally:
            self._loading -= 1
        self.act_if_ready()

    def act_if_ready(self) -> None:
        if self._done() or self._loading > 0 or sys.modules.get(self.framework) is None:
            return
        self._granted = self.wish
        if self.wish == _Wish.UNSTATED:
            _at_first_use(self.framework, lambda: _settings.warn_of_unused_options(self.framework))
            return
        optional = self.wish == _Wish.IF_POSSIBLE
        try:
            importlib.import_module(self._adapter)._take_over(optional=optional)
        except Exception as error:
            if not optional or isinstance(error, InvalidArgumentError):
                raise
            _settings.warn_that_it_is_off(self.framework, error)

    def _done(self) -> bool:
        return self._granted is not None and self._granted >= self.wish


class _WatchedLoader:
    def __init__(self, loader: Any, watcher: _Watcher) -> None:
        self._loader = loader
        self._watcher = watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._watcher.load(self._loader, module)


def _at_first_use(framework: str, action: Callable[[], None]) -> None:
    """Waits until GPU memory is asked for: before that, the program may yet call install()."""
    cuda = sys.modules[framework].cuda
    if framework == "torch":
        cuda._lazy_call(action)
        return
    cupys_own = cuda.get_allocator()

    def allocate_once(size: int) -> Any:
        if cuda.get_allocator() is allocate_once:
            cuda.set_allocator(cupys_own)
            action()
        return cupys_own(size)

    cuda.set_allocator(allocate_once)


_watchers: dict[str, _Watcher] = {}


def _watch(framework: str, wish: _Wish) -> None:
    if framework not in _watchers:
        _watchers[framework] = _Watcher(framework)
        sys.meta_path.insert(0, _watchers[framework])
    watcher = _watchers[framework]
    watcher.wish = max(watcher.wish, wish)
    watcher.act_if_ready()


def install_on_import(framework: str, *, optional: bool) -> None:
    _watch(framework, _Wish.IF_POSSIBLE if optional else _Wish.REQUIRED)


def follow_environment() -> None:
    """Runs as Python starts, if UNFRAG_ENABLE or UNFRAG is set."""
    _alloc_conf.withdraw()
    for framework in _settings.enabled_frameworks():
        install_on_import(framework, optional=True)
    if not _settings.enable_variable() and not _settings.switched_off():
        for framework in _settings.FRAMEWORKS:
            _watch(framework, _Wish.UNSTATED)
