"""CUDA tensors through torch.multiprocessing queues, between two real processes."""

import contextlib
import ctypes
import importlib.util
import os
import resource
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.multiprocessing
from harness import (
    GIB,
    MIB,
    PATIENCE_SECONDS,
    SIMULATED,
    Child,
    assert_sound,
    counter,
    empty,
    hold,
    is_marked,
    mark,
    need_two_devices,
    set_capacity,
    simulator_only,
)
from torch.multiprocessing.reductions import reduce_tensor

import unfrag


@contextlib.contextmanager
def other_process(function):
    """Forks before CUDA starts. Yields a function that sends a message and returns the reply."""
    context = torch.multiprocessing.get_context("fork")
    inbox, outbox = context.Queue(), context.Queue()
    process = context.Process(target=function, args=(inbox, outbox), daemon=True)
    process.start()

    def ask(message):
        inbox.put(message)
        return outbox.get(timeout=PATIENCE_SECONDS / 10)

    try:
        yield ask
    finally:
        process.kill()
        process.join()
        for pid in (os.getpid(), process.pid):  # Neither exits in a way that lets PyTorch do this.
            for counters in Path("/dev/shm").glob(f"torch_{pid}_*"):
                counters.unlink()


def reader(inbox, outbox):
    """Keeps the tensors it is sent, checks them against a seed, and drops them when told to.

    Calls a (function, arguments) pair, and keeps the result if it is a tensor.
    """
    tensors = []
    while True:
        message = inbox.get()
        if isinstance(message, list):
            tensors += message
            reply = [tensor.data_ptr() for tensor in message]
        elif isinstance(message, tuple):
            function, arguments = message
            reply = function(*arguments)
            if isinstance(reply, torch.Tensor):
                tensors.append(reply)
                reply = None
        elif isinstance(message, int):
            reply = all(is_marked(tensor, message) for tensor in tensors)
        elif message == "drop the first":
            reply = tensors.pop(0).nbytes
        elif message == "write":
            reply = mark(tensors[0], 7).nbytes
        else:
            reply = tensors.clear()
        assert_sound()
        outbox.put(reply)


def test_tensors_arrive_and_outlive_the_senders_references():
    with other_process(reader) as ask:
        set_capacity(256 * MIB)  # After the fork, because on a GPU it starts CUDA.
        ask([mark(empty(160_000), 1), mark(empty(50 * MIB), 1)])
        torch.cuda.empty_cache()
        others = [mark(empty(size), 2) for size in (160_000, 50 * MIB)]
        assert ask(1)

        del others
        ask("drop")
        mark(empty(240 * MIB), 3)  # It fits only if running out collects what was dropped.
        assert unfrag.allocator(0).stats()["exported_bytes"] == 0


def test_more_tensors_are_shared_than_files_may_be_open():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with other_process(reader) as ask:
        assert len(ask([mark(empty(1024), 1) for _ in range(600)])) == 600
        assert ask(1)


def become_an_ordinary_user():
    """With 1,024 files, and without the privileges that lift the limit on descriptors in flight."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    version_3, every_set = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    libc = ctypes.CDLL(None)
    assert libc.capget(version_3, every_set) == 0
    every_set[0] &= ~(1 << 21 | 1 << 24)  # The effective CAP_SYS_ADMIN and CAP_SYS_RESOURCE.
    assert libc.capset(version_3, every_set) == 0


def test_a_large_tensor_arrives_under_the_usual_limit_on_files():
    become_an_ordinary_user()
    with other_process(reader) as ask:
        ask([mark(empty(8 * GIB), 1)])
        assert ask(1)


@simulator_only
def test_small_tensors_share_the_import_of_their_chunk():
    with other_process(reader) as ask:
        ask([mark(empty(4096), 1) for _ in range(300)])
        assert ask(1) and ask((counter, ["cuMemImportFromShareableHandle"])) == 1


def test_a_small_tensor_outlives_the_one_that_brought_its_chunk():
    with other_process(reader) as ask:
        ask([mark(empty(4096), 2)])
        ask([mark(empty(4096), 1)])
        ask("drop the first")
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
        others = [mark(empty(4096), 3) for _ in range(4)]
        assert ask(1)

        del others
        ask("drop")
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == 0
        ask([mark(empty(4096), 4)])  # New pages, perhaps at the old address.
        assert ask(4)


def test_tensors_of_many_sizes_each_show_their_own_bytes():
    sizes = [700_000, 4096, MIB, 3 * MIB, 1_500_000, 2 * MIB, 512] * 4
    with other_process(reader) as ask:
        tensors = [mark(empty(size), seed) for seed, size in enumerate(sizes)]
        ask(tensors)
        for seed in range(len(sizes)):
            assert ask((is_marked, [tensors[seed], seed]))


def test_receiving_does_not_wait_for_the_senders_gpu_work():
    """That work may be a collective, which waits for the receiver in turn."""
    with other_process(reader) as ask:
        shared, scratch = mark(empty(16 * MIB), 1), empty(64 * MIB)
        recipe, replies = reduce_tensor(shared), []

        @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
        def wait_for_the_receiver(_):
            replies.append(ask(recipe) is None and ask(1))

        hold(torch.cuda.current_stream())
        assert not ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(None, wait_for_the_receiver, None)
        del scratch
        assert not replies
        torch.cuda.empty_cache()
        assert replies == [True]


def test_a_receiver_that_says_nothing_holds_up_no_other():
    with other_process(reader) as ask, contextlib.ExitStack() as connections:
        tensor = mark(empty(16 * MIB), 1)
        recipe = reduce_tensor(tensor)
        handle = next(one for one in recipe[1] if isinstance(one, bytes) and b"unfrag" in one)
        name = f"\0unfrag-{int.from_bytes(handle[8:16], 'little'):x}".ljust(108, "\0")
        for _ in range(8):
            connections.enter_context(socket.socket(socket.AF_UNIX)).connect(name)
        ask(recipe)
        assert ask(1)


def is_open_to_device_1_if_a_peer(tensor):
    driver, access = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    empty(1, "cuda:1").to("cuda:0")  # At this, PyTorch gives device 1 access to device 0.
    device_1 = (ctypes.c_int * 2)(1, 1)
    driver.cuMemGetAccess(ctypes.byref(access), device_1, ctypes.c_uint64(tensor.data_ptr()))
    return (access.value != 0) == torch.cuda.can_device_access_peer(1, 0)


def test_a_received_tensor_is_open_to_peers():
    Child(need_two_devices).result()  # On a GPU, asking starts the driver, which spoils forks.
    if SIMULATED:
        need_two_devices()
    with other_process(reader) as ask:
        for _ in range(2):  # It arrives before and after peer access is enabled.
            assert ask((is_open_to_device_1_if_a_peer, [empty(16 * MIB)]))


def test_both_processes_see_one_storage():
    with other_process(reader) as ask:
        tensor = empty(4 * MIB)
        whole, half = ask([tensor, tensor[2 * MIB :]])
        assert half - whole == 2 * MIB
        ask("write")
        assert is_marked(tensor, 7)


def test_a_shared_pool_sleeps_only_once_its_receiver_has_died():
    with other_process(reader) as ask:
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            tensor = mark(empty(4 * MIB), 1)
        ask([tensor])
        with pytest.raises(unfrag.FailedPreconditionError, match="export"):
            unfrag.torch.sleep(pool)
    unfrag.torch.sleep(pool)
    unfrag.torch.wake(pool)
    assert is_marked(tensor, 1)


def test_a_dedicated_tensor_is_shared_alone():
    with other_process(reader) as ask:
        pool = torch.cuda.MemPool(no_split=True)
        with torch.cuda.use_mem_pool(pool):
            tensor = mark(empty(160_000), 1)
        ask([tensor])
        assert ask(1)


def test_a_tensor_whose_sender_has_ended_is_an_error():
    def sender(inbox, outbox):
        tensor = empty(inbox.get())
        outbox.put(tensor.untyped_storage()._share_cuda_())
        inbox.get()

    with other_process(sender) as ask:
        shared = ask(MIB)
    torch.cuda.init()
    with pytest.raises(RuntimeError, match="must still be running"):
        torch.UntypedStorage._new_shared_cuda(*shared)


def test_a_connection_is_kept_and_a_refusal_does_not_spoil_the_next_tensor():
    def offer(inbox, outbox):
        kept = []
        while True:
            seed = inbox.get()
            tensor = mark(empty(16 * MIB), seed)
            rebuild, arguments = reduce_tensor(tensor)
            if seed == 0:  # Frees it, as if a receiver had come and gone.
                torch.UntypedStorage._release_ipc_counter_cuda(*arguments[11:13])
            else:
                kept.append(tensor)
            del tensor
            outbox.put((rebuild, arguments))

    def receive(seed):
        rebuild, arguments = ask(seed)
        return is_marked(rebuild(*arguments), seed)

    def sockets():
        files = Path("/proc/self/fd").iterdir()
        return {name for file in files if "socket:" in (name := str(file.resolve()))}

    with other_process(offer) as ask:
        before = sockets()
        assert receive(1)
        connected = sockets()
        assert receive(2) and sockets() == connected != before
        with pytest.raises(RuntimeError, match="its sender has freed it"):
            receive(0)
        assert receive(3)


def test_only_pytorchs_own_blocks_can_be_sent():
    block = unfrag.allocator(0).allocate(MIB)
    with pytest.raises(RuntimeError):
        torch.as_tensor(block, device="cuda").untyped_storage()._share_cuda_()


@pytest.mark.not_installed
def test_the_benchmark_runs():
    if importlib.util.find_spec("perf.sharing") is None:
        pytest.skip("needs the checkout")
    command = [sys.executable, "-m", "perf.sharing", "--rounds=1"]
    rows = subprocess.check_output(command, text=True).splitlines()[2:5]
    assert [" ms" in row.split("|")[2] for row in rows] == [True] * 3
