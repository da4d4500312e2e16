"""The options of the shared allocators, and the variables that carry them to child processes."""

import os
import site
import warnings
from collections.abc import Mapping
from pathlib import Path

from unfrag import _arguments, _native
from unfrag._errors import Error, InvalidArgumentError

FRAMEWORKS = {"torch": "PyTorch", "cupy": "CuPy"}

_ON = ("1", "on", "true", "yes")
_OFF = ("0", "off", "false", "no", "none")

# What the parent gave to install(). It is apart from UNFRAG, which would override our own.
_INHERITED = "UNFRAG_INHERITED"
_not_yet_applied = [os.environ.get(_INHERITED, "")]
_switched_on: set[str] = set()  # By this process, with install() or the launcher.


def _variable() -> str:
    return os.environ.get("UNFRAG", "").strip()


def enable_variable() -> str:
    return os.environ.get("UNFRAG_ENABLE", "").strip().lower()


def switched_off() -> bool:
    return _variable().lower() in _OFF


def check() -> None:
    """Raises an error that names a mistake in the environment variables."""
    if configure({}) and enable_variable() not in ("", *_ON, *_OFF, *FRAMEWORKS):
        raise InvalidArgumentError(
            f"UNFRAG_ENABLE must be 1, 0, torch or cupy, and is {enable_variable()!r}"
        )


def configure(options: Mapping[str, object]) -> bool:
    """Applies the parent's options, `options`, then UNFRAG on top, without touching the driver.

    Returns False if UNFRAG is "off": the caller must then leave its framework's allocator alone.
    """
    while _not_yet_applied:
        _apply(_INHERITED, _not_yet_applied.pop())
    _native.call("shared_configure", _arguments.options(options))
    if switched_off():
        return False
    if _variable().lower() in _ON:
        raise InvalidArgumentError(
            f"UNFRAG holds options, and is {_variable()!r}. To use unfrag, set UNFRAG_ENABLE=1"
        )
    _apply("UNFRAG", _variable())
    return True


def _apply(variable: str, text: str) -> None:
    try:
        _native.call("shared_configure", _arguments.text(text))
    except Error as error:
        raise type(error)(f"in the environment variable {variable}: {error}") from None


def enabled_frameworks() -> list[str]:
    """Those that UNFRAG_ENABLE asks for. A slip counts as all, so that each import reports it."""
    value = enable_variable()
    if switched_off() or value in ("", *_OFF):
        return []
    return [value] if value in FRAMEWORKS else list(FRAMEWORKS)


def pass_to_children(framework: str, options: Mapping[str, object]) -> None:
    """Makes the Python processes started from now on install unfrag in it, with `options`."""
    _switched_on.add(framework)
    os.environ["UNFRAG_ENABLE"] = framework if set(enabled_frameworks()) <= {framework} else "1"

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


def warn_that_it_is_off(framework: str, reason: object) -> None:
    warnings.warn(f"unfrag is off for {framework}: {reason}", stacklevel=2)


def warn_of_unused_options(framework: str) -> None:
    if not _switched_on and not switched_off():
        warn_that_it_is_off(
            framework,
            f"UNFRAG={_variable()} only gives options. Start Python with UNFRAG_ENABLE=1 to use "
            "them, or with UNFRAG_ENABLE=0 to hear no more of this",
        )
