"""Installs the allocator in each host as soon as a program has imported it.

Importing the hosts ourselves would be simpler, but scripts set environment variables first.
"""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from unfrag import _settings


class _HostWatcher:
    """An entry of sys.meta_path that acts once a host is loaded, and its adapter is not loading."""

    def __init__(self, host: str) -> None:
        self.host = host
        self.optional = True
        self._adapter = f"unfrag.{host}"
        self._searching = False
        self._loading = 0
        self._installed = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._installed or self._searching or name not in (self.host, self._adapter):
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
        self._loading += 1
        try:
            loader.exec_module(module)
        finally:
            self._loading -= 1
        self.install_if_ready()

    def install_if_ready(self) -> None:
        if not self._installed and self._loading == 0 and self.host in sys.modules:
            self._installed = True
            try:
                importlib.import_module(self._adapter)._take_over(optional=self.optional)
            except Exception as error:
                if not self.optional:
                    raise
                _settings.warn_that_it_is_off(self.host, error)


class _WatchedLoader:
    def __init__(self, loader: Any, watcher: _HostWatcher) -> None:
        self._loader = loader
        self._watcher = watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._watcher.load(self._loader, module)


_watchers: dict[str, _HostWatcher] = {}


def install_on_import(host: str, *, optional: bool) -> None:
    """If `optional`, a failure is a warning, and the host keeps its own allocator."""
    if host not in _watchers:
        _watchers[host] = _HostWatcher(host)
        sys.meta_path.insert(0, _watchers[host])
    _watchers[host].optional &= optional
    _watchers[host].install_if_ready()


def follow_environment() -> None:
    """Runs as Python starts, if UNFRAG_ENABLE is set."""
    if not _settings.switched_off():
        for host in _settings.enabled_hosts():
            install_on_import(host, optional=True)
