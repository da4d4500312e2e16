"""Runs each test in a forked process with unfrag installed, so that PyTorch is imported only once.

Start these tests with ./run in this folder, which preloads the simulator.
"""

import faulthandler
import functools
import inspect
import os
import signal
from unittest import mock

import harness
import pytest
import torch

if not harness.KERNELS_RUN:
    torch.backends.cudnn.enabled = False
torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.


def pytest_configure(config):
    config.addinivalue_line("markers", "not_installed: the test chooses its own allocator")
    config.pluginmanager.register(FailuresAtOnce(config))
    terminal = os.dup(2)
    for timeout in (signal.SIGALRM, signal.SIGTERM):  # Forks inherit this, and say where they hung.
        faulthandler.register(timeout, terminal, chain=True)


class FailuresAtOnce:
    """Pytest keeps tracebacks for the end, which a run that is out of time never reaches."""

    def __init__(self, config):
        self._config = config

    def pytest_runtest_logreport(self, report):
        if report.failed:
            terminal = self._config.get_terminal_writer()
            terminal.line(f"\nFAILED {report.nodeid}\n{report.longreprtext}")
            terminal.flush()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # Some imports ask whether there is a GPU. That would start the driver, which spoils forks.
    with mock.patch.object(torch._C, "_cuda_getDeviceCount", lambda: 1):
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    names = inspect.signature(pyfuncitem.obj).parameters
    test = functools.partial(pyfuncitem.obj, **{name: pyfuncitem.funcargs[name] for name in names})
    if pyfuncitem.get_closest_marker("not_installed"):
        harness.with_stock(test)
    else:
        harness.with_unfrag(test)
    return True
