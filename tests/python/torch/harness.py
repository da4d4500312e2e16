"""What the PyTorch tests share. No kernel runs on the simulator, so they move bytes by copying."""

import ctypes
import os
import pickle
import signal
import sys
import traceback

import pytest
import torch

import unfrag.torch

KIB, MIB, GIB = 2**10, 2**20, 2**30
# Whether tests may use the simulator's controls. Under sim-as-gpu neither of these two is true.
SIMULATED = os.environ.get("UNFRAG_TEST_DEVICE", "sim") == "sim"
KERNELS_RUN = not hasattr(ctypes.CDLL(None), "unfrag_sim_report")
PATIENCE_SECONDS = 300

simulator_only = pytest.mark.skipif(not SIMULATED, reason="needs the simulator")
gpu_only = pytest.mark.skipif(not KERNELS_RUN, reason="needs kernels to run")


class Child:
    """Runs a function in a forked process, which may choose its allocator and start CUDA afresh."""

    def __init__(self, function, *arguments):
        reading, writing = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                signal.alarm(PATIENCE_SECONDS)
                with open(writing, "wb") as pipe:
                    pickle.dump(_outcome(function, arguments), pipe)
                sys.stdout.flush()
                sys.stderr.flush()
            finally:
                os._exit(0)
        os.close(writing)
        self._pipe = reading

    def result(self):
        with open(self._pipe, "rb") as pipe:
            try:
                kind, value = pickle.load(pipe)
            except EOFError:
                kind, value = "died", None
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        if kind == "skipped":
            pytest.skip(value)
        if kind != "returned":
            pytest.fail(value or f"the child process ended with status {status}", pytrace=False)
        return value


def _outcome(function, arguments):
    try:
        torch.set_num_threads(1)  # Or autograd's threads, one a GPU, race to remake the pool.
        return "returned", function(*arguments)
    except pytest.skip.Exception as reason:
        return "skipped", str(reason)
    except BaseException:
        return "raised", traceback.format_exc()


def _simulator():
    library = ctypes.CDLL(None)
    library.unfrag_sim_configure.restype = ctypes.c_char_p
    library.unfrag_sim_report.restype = ctypes.c_char_p
    library.unfrag_sim_counter.restype = ctypes.c_int64
    library.unfrag_sim_physical_address.restype = ctypes.c_uint64
    return library


def simulate(settings):
    error = _simulator().unfrag_sim_configure(settings.encode())
    assert error is None, error


def counter(name):
    value = _simulator().unfrag_sim_counter(name.encode())
    assert value >= 0, name
    return value


def page_of(address):
    """Identifies the physical byte behind an address. Zero if there is none."""
    return _simulator().unfrag_sim_physical_address(ctypes.c_uint64(address))


def assert_sound():
    """The allocator's audit passes, and no rule of the driver was broken."""
    if torch.cuda.is_initialized() and torch.cuda.get_allocator_backend() == "unfrag":
        unfrag.allocator(0).audit()
    if not KERNELS_RUN:
        report = _simulator().unfrag_sim_report(ctypes.c_uint64(0))
        assert report is None, report


def with_unfrag(function, *arguments):
    def run():
        assert unfrag.torch.install()
        result = function(*arguments)
        assert_sound()
        return result

    return Child(run).result()


def with_stock(function, *arguments):
    return Child(function, *arguments).result()


def set_capacity(size):
    """Call it before CUDA starts. A GPU cannot shrink: there it starts CUDA and sets a budget."""
    if SIMULATED:
        simulate(f"capacity={size}")
    else:
        set_budget(size)


def set_budget(size):
    torch.cuda.set_per_process_memory_fraction((size + 1) / torch.cuda.mem_get_info()[1])


def need_two_devices(settings="peers=yes"):
    if SIMULATED:
        simulate(f"devices=2,{settings}")
    elif torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")


def empty(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def pattern(size, seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, (size,), dtype=torch.uint8, generator=generator)


def mark(tensor, seed):
    """Writes a pattern at both ends of a tensor's bytes."""
    for end in _ends(tensor):
        end.copy_(pattern(len(end), seed))
    return tensor


def is_marked(tensor, seed):
    return all(torch.equal(end.cpu(), pattern(len(end), seed)) for end in _ends(tensor))


def _ends(tensor):
    flat = tensor.view(-1).view(torch.uint8)
    length = min(4 * KIB, len(flat) // 2)
    return flat[:length], flat[-length:]


def hold(stream):
    """Keeps a real stream busy for a while. Simulated work stays pending until it is waited for."""
    if not (SIMULATED or KERNELS_RUN):
        simulate("lag=step")  # Until now, its work has ended at once.
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)


def overlap(first, second):
    return (
        first.data_ptr() < second.data_ptr() + second.nbytes
        and second.data_ptr() < first.data_ptr() + first.nbytes
    )
