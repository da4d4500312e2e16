import copy
import ctypes
import gc
import socket
import subprocess
import sys
import weakref

import pytest

import unfrag

MIB = 1 << 20


@pytest.fixture
def allocator(sim):
    allocator = unfrag.Allocator(budget="256MiB")
    yield allocator
    allocator.audit()


def test_a_block_is_freed_once_in_each_of_three_ways(allocator):
    explicit, dropped = allocator.allocate(1000), allocator.allocate("1 MiB")
    with allocator.allocate(24) as scoped:
        assert allocator.stats()["live_bytes"] == 1024 + MIB
    explicit.free()
    explicit.free()
    del dropped
    assert allocator.stats()["live_bytes"] == 0
    with pytest.raises(unfrag.FailedPreconditionError, match="freed"):
        _ = scoped.__cuda_array_interface__


def test_memory_keeps_its_allocator_and_stream_alive(sim):
    class Stream:
        cuda_stream = sim.new_stream()

    gc.collect()
    held_before = sim.counter("physical_bytes")
    stream = Stream()
    block = unfrag.Allocator().allocate(MIB, stream)
    stream = weakref.ref(stream)
    assert stream() is not None
    assert block.allocator.largest_blocks()[0]["stream"] == Stream.cuda_stream
    del block
    assert stream() is None
    assert sim.counter("physical_bytes") == held_before


def test_a_block_keeps_the_streams_that_use_it_alive(allocator, sim):
    class Stream:
        cuda_stream = sim.new_stream()

    block, stream = allocator.allocate(MIB), Stream()
    block.record_use(stream)
    stream = weakref.ref(stream)
    assert stream() is not None
    block.free()
    assert stream() is None and repr(block) == f"<unfrag.Block of {MIB} bytes freed>"


def test_a_free_in_an_unannounced_capture_is_made_later(allocator, sim):
    stream, graph = sim.new_stream(), ctypes.c_void_p()
    block = allocator.allocate(MIB, stream)
    sim.call("cuStreamBeginCapture_v2", ctypes.c_void_p(stream), 0)
    del block
    sim.call("cuStreamEndCapture", ctypes.c_void_p(stream), ctypes.byref(graph))
    sim.call("cuGraphDestroy", graph)
    allocator.trim()
    assert allocator.stats()["physical_bytes"] == 0


def test_blocks_leak_no_references(allocator, sim):
    class Stream:
        cuda_stream = sim.new_stream()

    def churn():
        for _ in range(200):
            allocator.allocate("1KiB", stream, tag="tag")
            allocator.allocate(0).free()
            with pytest.raises(unfrag.InvalidArgumentError):
                allocator.allocate(1, stream, alignment=3)
        gc.collect()
        return sys.getrefcount(allocator), sys.getrefcount(stream), sys.getallocatedblocks()

    stream = Stream()
    *references, objects = churn()
    *references_later, objects_later = churn()
    assert references_later == references and objects_later < objects + 100


def test_only_blocks_need_the_extension_module(python):
    script = """
        import os, unfrag
        unfrag.allocator()
        os.environ["UNFRAG_LIBRARY"] = "/nowhere/libunfrag_c.so"
        unfrag.allocator().growable_buffer("1GiB").resize("1MiB")
        unfrag.allocator().trim()
        try:
            unfrag.allocator().allocate(1)
        except unfrag.UnavailableError as error:
            print(error)
    """
    assert "python3-dev" in python(script=script)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda a: a.allocate(-1),
        lambda a: a.allocate(2**64 + 512),
        lambda a: a.allocate("plenty"),
        lambda a: a.allocate(1, alignment=3),
        lambda a: a.allocate(1, tag="a\0b"),
        lambda a: a.allocate(1, pool=unfrag.Allocator().create_pool()),
        lambda a: a.enable_peer_access(2**32 + 1),
        lambda a: unfrag.Allocator(trace="a,budget=1"),
    ],
)
def test_bad_values_are_refused_and_never_wrapped(allocator, misuse):
    with pytest.raises(unfrag.InvalidArgumentError):
        misuse(allocator)
    assert allocator.stats()["allocations"] == 0


def test_wrong_types_and_copies_are_refused(allocator):
    for misuse in (
        lambda: allocator.allocate(1.5),
        lambda: allocator.allocate(1, "stream"),
        lambda: copy.copy(allocator),
        lambda: copy.deepcopy(allocator.allocate(1)),
    ):
        with pytest.raises(TypeError):
            misuse()


def test_errors_have_their_own_types(allocator):
    with pytest.raises(ValueError, match=r"(?s)bugdet.*budget"):
        unfrag.Allocator(bugdet=1)
    with pytest.raises(unfrag.UnavailableError, match=r"nowhere\.so"):
        unfrag.Allocator(driver="/nowhere.so")
    weights = allocator.allocate("200MiB", tag="weights")
    with pytest.raises(unfrag.OutOfMemoryError, match="weights"):
        allocator.allocate("100MiB")
    assert allocator.allocate(allocator.largest_allocation()).address != weights.address


def test_telemetry(allocator):
    allocator.set_history_limit(100)
    blocks = [allocator.allocate(n * MIB, tag=f'"layer" é{n}') for n in (2, 40, 5)]
    allocator.mark_step()
    largest = allocator.largest_blocks(2)
    assert [block["tag"] for block in largest] == ['"layer" é40', '"layer" é5']
    assert largest[0]["address"] == blocks[1].address
    assert "é40" in allocator.summary()
    assert allocator.usage()["live_bytes"] == 47 * MIB
    ranges = allocator.snapshot()["pools"][0]["regions"][0]["ranges"]
    assert sum(each["bytes"] for each in ranges if each["state"] == "live") == 47 * MIB
    *earlier, last = allocator.history()
    assert [event["bytes"] // MIB for event in earlier if event["kind"] == "allocate"] == [2, 40, 5]
    assert allocator.history(last["sequence"]) == [last]


def test_footprint(allocator):
    allocator.reserve("64MiB")
    allocator.trim(32 * MIB)
    allocator.reset_peaks()
    assert allocator.stats()["peak_physical_bytes"] == 32 * MIB
    allocator.set_budget(None)
    assert allocator.allocate("1GiB").size == 1024 * MIB


def test_a_declared_use_is_waited_for(allocator, sim):
    own, other = sim.new_stream(), sim.new_stream()
    with allocator.allocate("256MiB", own) as block:
        block.record_use(other)
        sim.fill(block.address, 1, 1, other)
    with allocator.allocate("256MiB", own) as block:
        sim.fill(block.address, block.size, 2, own)


def test_capture_pins_its_pool(allocator, sim):
    stream, pool, graph = sim.new_stream(), allocator.create_pool("graph"), ctypes.c_void_p()
    allocator.attach_stream(stream)
    with allocator.capture(stream, pool):
        sim.call("cuStreamBeginCapture_v2", ctypes.c_void_p(stream), 0)
        allocator.allocate("16MiB", stream).free()
        sim.call("cuStreamEndCapture", ctypes.c_void_p(stream), ctypes.byref(graph))
    allocator.detach_stream(stream)
    pool.release()
    allocator.trim()
    assert allocator.usage()["pinned_bytes"] == 16 * MIB
    sim.call("cuGraphDestroy", graph)


def test_a_growable_buffer_keeps_its_address_and_bytes(allocator, sim):
    with allocator.growable_buffer("1GiB", tag="cache") as cache:
        cache.resize(MIB)
        address = cache.address
        sim.fill(address, MIB, 3)
        cache.resize("200MiB")
        with pytest.raises(unfrag.OutOfMemoryError):
            cache.resize(cache.max_size)
        assert cache.__cuda_array_interface__["shape"] == (200 * MIB,)
        assert (cache.address, sim.byte_at(address + MIB - 1)) == (address, 3)
    with pytest.raises(unfrag.FailedPreconditionError):
        cache.resize(1)


def test_sleep_and_wake(allocator, sim):
    pool = allocator.create_pool()
    weights = allocator.allocate("160MiB", pool=pool)
    sim.fill(weights.address, MIB, 4)
    with pool.registered(), pytest.raises(unfrag.FailedPreconditionError, match="regist"):
        pool.sleep()
    pool.sleep()
    with allocator.allocate("160MiB"), pytest.raises(unfrag.OutOfMemoryError):
        pool.wake()
    pool.wake()
    assert sim.byte_at(weights.address) == 4
    pool.sleep(keep=False)
    pool.wake()
    assert sim.byte_at(weights.address) != 4


def test_peer_access(allocator, sim):
    block = allocator.allocate(MIB)
    allocator.enable_peer_access(1)
    sim.use_device(1)
    sim.fill(block.address, MIB, 5)
    assert sim.byte_at(block.address) == 5


def test_a_block_reaches_another_process(allocator, sim):
    importer = """
import ctypes, os, unfrag
block = unfrag.allocator().import_block(0)
driver = ctypes.CDLL(os.environ["UNFRAG_DRIVER"])
context, byte = ctypes.c_void_p(), ctypes.c_ubyte()
driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
driver.cuCtxSetCurrent(context)
last = ctypes.c_uint64(block.address + block.size - 1)
driver.cuMemcpyDtoH_v2(ctypes.byref(byte), last, ctypes.c_size_t(1))
print(block.size, byte.value)
"""
    ours, theirs = socket.socketpair()
    with ours, theirs, allocator.allocate_dedicated(160_000) as block:
        sim.fill(block.address, block.size, 6)
        sim.call("cuCtxSynchronize")
        block.export(ours)
        block.free()
        seen = subprocess.check_output([sys.executable, "-c", importer], stdin=theirs, timeout=60)
    assert seen.split() == [b"160000", b"6"]
    allocator.trim()
    assert allocator.stats()["physical_bytes"] == 0


def test_a_sockets_timeout_holds(allocator):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.settimeout(0.05)
        with pytest.raises(unfrag.UnavailableError, match="timed out"):
            allocator.import_block(theirs)
        assert theirs.getsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, 16) == bytes(16)


def test_shared_allocators_follow_the_variable_and_exit_quietly(python):
    script = """
        import unfrag
        assert unfrag.allocator(1) is unfrag.allocator(1) is not unfrag.allocator(0)
        kept = unfrag.allocator(1).allocate("1MiB"), unfrag.Allocator().allocate("1GiB")
        print(kept[0].device, unfrag.allocator(0).largest_allocation() >> 20)
    """
    assert python(script=script, UNFRAG="budget=64MiB") == "1 64\n"


def test_import_needs_no_driver(python):
    script = "import unfrag; print(unfrag.__version__); unfrag.allocator()"
    assert "UnavailableError" in python(script=script, status=1, UNFRAG_DRIVER="/nowhere.so")


def test_overflow_and_the_scope_without_it(sim):
    allocator = unfrag.Allocator(budget="64MiB", overflow="1GiB")
    with unfrag.no_overflow():
        with unfrag.no_overflow():
            pass
        with pytest.raises(unfrag.OutOfMemoryError, match="suspended"):
            allocator.allocate("100MiB")
    with allocator.allocate("100MiB") as large, allocator.allocate("1MiB") as small:
        assert large.overflowed and not small.overflowed
        assert allocator.stats()["overflow_live_bytes"] == large.size
        ours, theirs = socket.socketpair()
        with ours, theirs, pytest.raises(unfrag.FailedPreconditionError, match="overflowed"):
            large.export(ours)
