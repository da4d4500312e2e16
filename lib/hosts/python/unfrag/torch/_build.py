"""Provides the adapter for the running PyTorch: the package's, or else one in the user's cache."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from unfrag import _compiler
from unfrag._errors import UnavailableError

_SECONDS_BETWEEN_TRIES = 3600


def adapter_library() -> Path:
    pytorch = _running()
    return _compiler.find(pytorch, _compiler.PACKAGED_ADAPTERS) or _from_cache(pytorch)


def compiler_flags() -> list[str]:
    return _compiler.compiler_flags(_running())


def _running() -> _compiler.Pytorch:
    return _compiler.Pytorch(Path(torch.__file__).parent, torch.__version__, torch.version.cuda)


def _from_cache(pytorch: _compiler.Pytorch) -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache = Path(caches, "unfrag", "torch").absolute()
    try:
        if found := _compiler.find(pytorch, cache):
            return found
        cache.mkdir(parents=True, exist_ok=True)
        with _one_at_a_time(cache / f"{pytorch.version}.lock"):
            return _compiler.find(pytorch, cache) or _compile(pytorch, cache)
    except OSError as error:
        raise UnavailableError(
            f"no adapter in this package fits PyTorch {pytorch.version}, and one cannot be written "
            f"to {cache} ({error.strerror}). Run `unfrag compile` as the user who installed "
            "unfrag, or set XDG_CACHE_HOME to a folder that you can write to"
        ) from None


def _compile(pytorch: _compiler.Pytorch, cache: Path) -> Path:
    if not _compiler.is_untested(pytorch.version):
        return _compiler.compile_into(pytorch, cache)
    # It may well fail, and a job's ranks and workers must not each take their turn to find out.
    failure = cache / f"{pytorch.version}.failed"
    if failure.exists() and time.time() < failure.stat().st_mtime + _SECONDS_BETWEEN_TRIES:
        raise UnavailableError(f"{failure.read_text()}\nTo try again now, delete {failure}")
    try:
        return _compiler.compile_into(pytorch, cache)
    except UnavailableError as error:
        failure.write_text(str(error))
        raise


@contextlib.contextmanager
def _one_at_a_time(lock_file: Path) -> Iterator[None]:
    with lock_file.open("a") as lock:
        # Some cluster file systems have no locks. Then each rank compiles, which is only slower.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
