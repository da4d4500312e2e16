"""Tells libraries, through os.environ, that PyTorch's tensors are virtual memory.

vLLM and SGLang look there for `expandable_segments:True` before they register or export tensors.
PyTorch itself must not obey it wherever unfrag is off. So it goes into Python's copy of the
environment alone, which neither PyTorch nor an ordinary child process sees. A child that is given
a copy of os.environ also gets a record of the change, with which `withdraw` undoes it.
"""

import json
import os
from collections.abc import Sequence

VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")  # PyTorch reads the first one set.
_RECORD = "UNFRAG_DECLARED"


def declare(variables: Sequence[str] = VARIABLES) -> None:
    """Adds the setting to the user's own."""
    withdraw()
    in_force = next((os.environ[name] for name in VARIABLES if name in os.environ), "")
    others = [one for one in in_force.split(",") if one and "expandable_segments" not in one]
    declared = ",".join([*others, "expandable_segments:True"])
    before = {name: os.environ.get(name) for name in variables}
    for name in variables:
        _set_for_python_alone(name, declared)
    _set_for_python_alone(_RECORD, json.dumps([declared, before]))


def withdraw() -> None:
    """Undoes `declare`, in this process or its parent, except where the program has set its own."""
    declared, before = json.loads(os.environ.pop(_RECORD, '["", {}]'))
    for name, value in before.items():
        if os.environ.get(name) != declared:
            continue
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value


def _set_for_python_alone(name: str, value: str) -> None:
    real = os.environ.get(name)
    os.environ[name] = value
    if real is None:
        os.unsetenv(name)
    else:
        os.putenv(name, real)
