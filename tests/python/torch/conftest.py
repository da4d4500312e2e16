"""Runs each test in a forked process with unfrag installed, so that PyTorch is imported only once.

Start these tests with ./run in this folder, which preloads the simulator.
"""

import functools
import inspect
from unittest import mock

import harness
import pytest
import torch

if harness.SIMULATED:
    torch.backends.cudnn.enabled = False
torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.


def pytest_configure(config):
    config.addinivalue_line("markers", "not_installed: the test chooses its own allocator")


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
