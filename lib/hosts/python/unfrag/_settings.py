"""The options of the shared allocators, and the variables that carry them to child processes."""

import os
import site
import warnings
from collections.abc import Mapping
from pathlib import Path

from unfrag import _arguments, _native
from unfrag._errors import Error

HOSTS = ("torch", "cupy")

# What the parent gave to install(). It is apart from UNFRAG, which would override our own.
_INHERITED = "UNFRAG_INHERITED"
_not_yet_applied = [os.environ.get(_INHERITED, "")]


def _variable() -> str:
    return os.environ.get("UNFRAG", "").strip()


def switched_off() -> bool:
    return _variable().lower() == "off"


def configure(options: Mapping[str, object]) -> bool:
    """Applies the parent's options, `options`, then UNFRAG on top, without touching the driver.

    Returns False if UNFRAG is "off": the caller must then leave its host's allocator alone.
    """
    while _not_yet_applied:
        _apply(_INHERITED, _not_yet_applied.pop())
    _native.call("shared_configure", _arguments.options(options))
    if switched_off():
        return False
    _apply("UNFRAG", _variable())
    return True


def _apply(variable: str, text: str) -> None:
    try:
        _native.call("shared_configure", _arguments.text(text))
    except Error as error:
        raise type(error)(f"in the environment variable {variable}: {error}") from None


def enabled_hosts() -> list[str]:
    """Those that UNFRAG_ENABLE asks for."""
    value = os.environ.get("UNFRAG_ENABLE", "").strip().lower()
    if value in ("1", "on", "true", "yes"):
        return list(HOSTS)
    if value in HOSTS:
        return [value]
    if value not in ("", "0", "off", "false", "no"):
        warnings.warn(
            f"unfrag is off: UNFRAG_ENABLE must be 1, 0, torch or cupy, and is {value!r}",
            stacklevel=1,
        )
    return []


def pass_to_children(host: str, options: Mapping[str, object]) -> None:
    """Makes the Python processes started from now on install unfrag in `host`, with `options`."""
    os.environ["UNFRAG_ENABLE"] = host if set(enabled_hosts()) <= {host} else "1"

    # A child would write over a trace file that is not named after its process.
    shared = {key: value for key, value in options.items() if key != "trace" or "%p" in str(value)}
    if shared:
        texts = [os.environ.get(_INHERITED), os.fsdecode(_arguments.options(shared))]
        os.environ[_INHERITED] = ",".join(filter(None, texts))

    startup = str(Path(__file__).with_name("_startup"))
    path = os.environ.get("PYTHONPATH", "")
    if not _has_pth_file() and startup not in path.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, path]))


def _has_pth_file() -> bool:
    folders = [*site.getsitepackages(), *([site.USER_SITE] if site.ENABLE_USER_SITE else [])]
    return any(Path(str(folder), "unfrag.pth").exists() for folder in folders)


def warn_that_it_is_off(host: str, reason: object) -> None:
    warnings.warn(f"unfrag is off for {host}: {reason}", stacklevel=2)
