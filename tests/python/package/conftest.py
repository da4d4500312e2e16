"""Tests the installed package. To test the checkout's instead, after `./run build`:

PYTHONPATH=$PWD/lib/hosts/python UNFRAG_LIBRARY=$PWD/build/lib/libunfrag_c.so pytest
"""

import ctypes
import importlib
import os
import subprocess
import sys
import textwrap
from ctypes import byref, c_char_p, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from unittest import mock

import pytest

from unfrag import _native

SIMULATOR = _native.library_path().with_name("libunfrag_sim.so")
os.environ.update(UNFRAG_DRIVER=str(SIMULATOR), UNFRAG_SIM="devices=2,print_reports=yes")
for variable in ("UNFRAG", "UNFRAG_ENABLE", "UNFRAG_INHERITED"):
    os.environ.pop(variable, None)
importlib.import_module("simulated_runtime")


class Simulator:
    """The simulated driver, as a program's own CUDA calls see it."""

    def __init__(self):
        self.driver = ctypes.CDLL(str(SIMULATOR))
        self.driver.unfrag_sim_counter.restype = c_int64
        self.driver.unfrag_sim_report.restype = c_char_p
        self.call("cuInit", 0)
        self.use_device(0)

    def call(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0, name

    def counter(self, name):
        return self.driver.unfrag_sim_counter(name.encode())

    def use_device(self, ordinal):
        context = c_void_p()
        self.call("cuDevicePrimaryCtxRetain", byref(context), ordinal)
        self.call("cuCtxSetCurrent", context)

    def new_stream(self):
        stream = c_void_p()
        self.call("cuStreamCreate", byref(stream), 1)
        return stream.value

    def fill(self, address, size, value, stream=0):
        self.call("cuMemsetD8Async", c_uint64(address), value, c_size_t(size), c_void_p(stream))

    def launch(self, address, size, stream, *, writes):
        """Queues a stand-in kernel. The simulator reports it if it races, or has no access."""
        arguments = c_void_p(stream), c_uint64(address), c_uint64(size), 2 if writes else 1
        self.call("unfrag_sim_launch", *arguments)

    def byte_at(self, address):
        value = ctypes.c_ubyte()
        self.call("cuMemcpyDtoH_v2", byref(value), c_uint64(address), c_size_t(1))
        return value.value


@pytest.fixture(autouse=True)
def environment():
    """Keeps a test's install() from reaching the processes of later tests."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def sim():
    simulator = Simulator()
    simulator.driver.unfrag_sim_clear_reports()
    yield simulator
    assert simulator.driver.unfrag_sim_report(c_uint64(0)) is None


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter outside the checkout. With `script`, writes script.py there first."""

    def run(*arguments, script=None, status=0, **environment):
        if script is not None:
            (tmp_path / "script.py").write_text(textwrap.dedent(script))
        result = subprocess.run(
            [sys.executable, *(arguments or ["script.py"])],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == status, result.stderr
        assert status != 0 or result.stderr == ""
        return result.stdout if status == 0 else result.stderr

    return run


@pytest.fixture
def python_with_cupy(python):
    """Like `python`, with CuPy's CUDA calls going to the simulator."""

    def run(*arguments, script=None, **settings):
        if script is not None:
            script = "import simulated_runtime\n" + textwrap.dedent(script)
        path = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
        return python(*arguments, script=script, PYTHONPATH=os.pathsep.join(path), **settings)

    return run
