"""The options of the shared allocators, from arguments and from the UNFRAG variable."""

import os
from collections.abc import Mapping

from unfrag import _arguments, _native
from unfrag._errors import Error


def _variable() -> str:
    return os.environ.get("UNFRAG", "").strip()


def switched_off() -> bool:
    return _variable().lower() == "off"


def configure(options: Mapping[str, object]) -> bool:
    """Applies `options`, then UNFRAG on top, without touching the driver.

    Returns False if UNFRAG is "off": the caller must then leave its host's allocator alone.
    """
    _native.call("shared_configure", _arguments.options(options))
    if switched_off():
        return False
    try:
        _native.call("shared_configure", _arguments.text(_variable()))
    except Error as error:
        raise type(error)(f"in the environment variable UNFRAG: {error}") from None
    return True
