"""CUDA tensors through torch.multiprocessing queues, between two real processes."""

import contextlib
import os
import resource
from pathlib import Path

import pytest
import torch
import torch.multiprocessing
from harness import MIB, PATIENCE_SECONDS, assert_sound, empty, is_marked, mark, set_capacity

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
    """Keeps the tensors it is sent, checks them against a seed, and drops them when told to."""
    tensors = []
    while True:
        message = inbox.get()
        if isinstance(message, list):
            tensors += message
            reply = [tensor.data_ptr() for tensor in message]
        elif isinstance(message, int):
            reply = all(is_marked(tensor, message) for tensor in tensors)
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


def test_only_pytorchs_own_blocks_can_be_sent():
    block = unfrag.allocator(0).allocate(MIB)
    with pytest.raises(RuntimeError):
        torch.as_tensor(block, device="cuda").untyped_storage()._share_cuda_()
