"""The real CuPy over the simulator: arrays, streams, copies and graphs, with stand-in kernels.

The `sim` fixture fails a test in which work races, faults or deadlocks.
"""

import contextlib
import ctypes
import gc
import os
import threading

import cupy
import numpy
import pytest
from cupy.cuda import Device, Stream
from cupy.cuda.memory import OutOfMemoryError

import unfrag

MIB = 1 << 20


@pytest.fixture
def pool(sim):
    assert unfrag.cupy.install(budget="256MiB", chunk="4MiB")
    pool = cupy.get_default_memory_pool()
    yield pool
    gc.collect()
    for device in (1, 0):
        Device(device).use()
        Device(device).synchronize()
        pool.set_limit(0)
        pool.free_all_blocks()
        unfrag.allocator(device).audit()
        assert pool.total_bytes() == held(device) == 0


@pytest.fixture
def kernel(sim):
    def launch(array, *, writes):
        stream = cupy.cuda.get_current_stream().ptr
        sim.launch(array.data.ptr, array.nbytes, stream, writes=writes)
        return array

    return launch


def empty(mebibytes):
    return cupy.empty(mebibytes * MIB, cupy.uint8)


def filled(mebibytes, value):
    array = empty(mebibytes)
    array.data.memset_async(value, array.nbytes)
    return array


def held(device=0):
    return unfrag.allocator(device).stats()["physical_bytes"]


@contextlib.contextmanager
def garbage(mebibytes):
    gc.disable()
    try:
        cycle = [empty(mebibytes)]
        cycle.append(cycle)
        del cycle
        yield
    finally:
        gc.enable()


# --- Arrays ---


def test_an_array_lives_as_long_as_its_views(pool):
    array = cupy.asarray(numpy.arange(1_000_000, dtype="f").reshape(1000, 1000))
    (block,) = unfrag.allocator().largest_blocks()
    assert (block["address"], block["bytes"]) == (array.data.ptr, 4_000_000)
    view = array[10]
    del array
    assert unfrag.allocator().stats()["live_bytes"] == 4_000_000
    assert view.get()[1] == 10_001


def test_an_empty_array_takes_nothing(pool):
    array = cupy.empty(0)
    unfrag.cupy.record_stream(array, None)
    assert array.data.ptr == pool.total_bytes() == 0


def test_memory_behaves_as_that_of_cupys_own_pool(pool):
    ours, theirs = pool.malloc(numpy.int64(1000)).mem, cupy.cuda.MemoryPool().malloc(1000).mem
    assert (ours.size, ours.device_id, ours.identity) == (theirs.size, 0, theirs.identity)
    ours.free()
    ours.free()
    assert ours.ptr == pool.used_bytes() == 0


@pytest.mark.parametrize(
    ("size", "error"),
    [(-1, OverflowError), (2**64, OverflowError), ("1", TypeError), (2**64 - 1, OutOfMemoryError)],
)
def test_bad_sizes_are_refused(pool, size, error):
    with pytest.raises(error):
        pool.malloc(size)
    assert pool.used_bytes() == 0


def test_an_array_may_be_dropped_while_an_exception_passes(pool):
    with cupy.cuda.MemoryHook(), pytest.raises(ZeroDivisionError):
        print(empty(1), 1 / 0)
    assert pool.used_bytes() == 0


def test_threads_keep_the_figures_exact(pool, kernel):
    def work(stream):
        with stream:
            for step in range(300):
                kernel(empty(1 + step * 7 % 20), writes=True)

    streams = [Stream(non_blocking=True) for _ in range(3)]
    threads = [threading.Thread(target=work, args=[stream]) for stream in streams]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert pool.used_bytes() == unfrag.allocator().stats()["live_bytes"] == 0


# --- Streams ---


@pytest.mark.parametrize("mebibytes", [1, 64, 200], ids=["small", "large", "device_full"])
def test_a_reader_on_another_stream_is_not_overtaken(pool, kernel, mebibytes):
    reader, writer = Stream(non_blocking=True), Stream(non_blocking=True)
    for _ in range(10):
        data = filled(mebibytes, 1)
        Device().synchronize()
        with reader:
            kernel(data, writes=False)
        del data
        Stream.null.synchronize()
        with writer:
            filled(mebibytes, 7)
        Device().synchronize()


def test_a_free_orders_no_streams(pool, sim):
    slow, quick = Stream(), Stream()
    unrelated = [empty(1) for _ in range(100)] + [empty(100)]
    sim.call("unfrag_sim_hold", ctypes.c_void_p(slow.ptr))
    del unrelated
    with quick:
        filled(50, 1)
    quick.synchronize()
    sim.driver.unfrag_sim_release_holds()


def test_warm_arrays_make_no_driver_call(pool, sim):
    streams = [Stream.null, Stream(), Stream.ptds]

    def step():
        for stream in streams:
            with stream:
                kept = [empty(size) for size in (1, 20, 3)]
                del kept

    step()
    calls = sim.counter("calls")
    for _ in range(100):
        step()
    assert sim.counter("calls") == calls


def test_streams_may_be_destroyed_before_their_arrays(pool):
    with Stream(non_blocking=True):
        array = filled(200, 1)
    del array
    assert filled(200, 2)[-1].get() == 2


def test_each_threads_default_stream_has_its_own_memory(pool):
    addresses = []

    def work():
        with Stream.ptds:
            addresses.append({filled(16, value).data.ptr for value in range(3)})

    for _ in range(3):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert [len(each) for each in addresses] == [1, 1, 1]
    assert len(set.union(*addresses)) == 3


@pytest.mark.parametrize("allocates", [False, True])
def test_record_stream_holds_back_even_the_arrays_own_stream(pool, kernel, allocates):
    other = Stream(non_blocking=True)
    if allocates:
        with other:
            empty(1)
    for value in range(30):
        array = filled(16, value)
        Stream.null.synchronize()
        unfrag.cupy.record_stream(array[5:], other)
        with other:
            kernel(array, writes=False)
        del array
        filled(16, 0)
        other.synchronize()
    assert held() <= 64 * MIB


def test_record_stream_refuses_an_array_of_another_allocator(pool):
    with cupy.cuda.using_allocator(None), pytest.raises(unfrag.InvalidArgumentError):
        unfrag.cupy.record_stream(empty(1), None)


def test_a_callback_may_run_while_a_request_waits_for_the_device(pool):
    ran = []
    with Stream(non_blocking=True) as stream:
        filled(200, 1)
        stream.launch_host_func(ran.append, "callback")
    filled(200, 2)
    assert ran == ["callback"]


# --- Graphs ---


@pytest.mark.parametrize("mode", ["Relaxed", "Global", "ThreadLocal"])
@pytest.mark.parametrize("non_blocking", [False, True])
def test_temporaries_work_in_a_capture(pool, mode, non_blocking):
    older = empty(8)
    with Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture(getattr(cupy.cuda.runtime, f"streamCaptureMode{mode}"))
        temporary, result = filled(32, 3), empty(32)
        result.data.copy_from_device_async(temporary.data, result.nbytes)
        del temporary, older
        pool.free_all_blocks()
        graph = stream.end_capture()

    with Stream(non_blocking=True):
        for _ in range(20):
            bystander = filled(32, 9)
            Device().synchronize()
    graph.launch(stream)
    stream.synchronize()
    assert (result[-1].get(), bystander[-1].get()) == (3, 9)


def test_emptying_the_cache_spares_a_capture_on_another_stream(pool):
    stream = Stream(non_blocking=True)
    empty(16)
    stream.begin_capture()
    pool.free_all_blocks()
    stream.end_capture()
    pool.free_all_blocks()
    assert held() == 0


def test_an_announced_capture_takes_its_arrays_from_its_pool(pool):
    shared, stream = unfrag.allocator(), Stream()
    graphs = shared.create_pool("graphs")
    shared.attach_stream(stream)
    with stream, shared.capture(stream, graphs):
        stream.begin_capture()
        array = filled(16, 5)
        graph = stream.end_capture()
    assert shared.largest_blocks()[0]["pool"] == graphs.id
    graph.launch(stream)
    assert array[0].get(stream) == 5
    shared.detach_stream(stream)
    graphs.release()


# --- Devices ---


def test_each_device_has_its_own_figures_and_limit(pool):
    with Device(1):
        pool.set_limit(2 * MIB)
        array = empty(2)
        assert (array.device.id, pool.used_bytes()) == (1, 2 * MIB)
    assert unfrag.allocator(1).stats()["live_bytes"] == 2 * MIB
    assert (pool.used_bytes(), pool.get_limit(), empty(3).size) == (0, 0, 3 * MIB)


def test_a_device_that_never_allocated_may_use_a_peers_arrays(python_with_cupy):
    script = """
        import cupy, unfrag.cupy

        unfrag.cupy.install()
        arrays = [cupy.zeros(size, cupy.uint8) for size in (0, 10, 50 << 20)][1:]
        cupy.cuda.Device(0).synchronize()
        with cupy.cuda.Device(1):
            cupy.cuda.runtime.deviceEnablePeerAccess(0)
            for array in arrays:
                array.data.memset(7, array.nbytes)
            cupy.cuda.Device(1).synchronize()
        print(*(array[-1].get() for array in arrays))
    """
    assert python_with_cupy(script=script) == "7 7\n"


def test_devices_need_not_reach_each_other(python_with_cupy):
    script = "import cupy, unfrag.cupy; unfrag.cupy.install(); print(cupy.zeros(1).get())"
    assert python_with_cupy(script=script, UNFRAG_SIM="devices=2,peers=no") == "[0.]\n"


# --- The pool's controls ---


def test_the_figures_are_those_of_cupys_own_pool(pool):
    def observe(pool):
        def figures():
            return pool.used_bytes(), pool.free_bytes(), pool.total_bytes(), pool.n_free_blocks()

        seen = [figures()]
        for size in (400, 400, 64 * MIB, 64 * MIB):
            pointer = pool.malloc(size)
            seen.append(figures()[:3])
            del pointer
            seen.append((*figures()[:3], pool.n_free_blocks() > 0))
        pool.free_all_blocks()
        return [*seen, figures()]

    assert observe(pool) == observe(cupy.cuda.MemoryPool())


def test_free_all_blocks_gives_memory_back_once_unseen_work_has_ended(pool, sim, kernel):
    kept, dropped = filled(16, 1), filled(128, 2)
    Device().synchronize()
    with Stream(non_blocking=True):
        kernel(dropped, writes=False)
    del dropped
    before = sim.counter("physical_bytes")
    pool.free_all_blocks()
    assert before - sim.counter("physical_bytes") == 128 * MIB
    assert (pool.total_bytes(), kept[-1].get()) == (16 * MIB, 1)


def test_the_limit_bounds_arrays_and_cache_together(pool):
    pool.set_limit(size=128 * MIB)
    unfrag.allocator().reset_peaks()
    for size in (64, 96, 128, 32, 100):
        with Stream():
            array = empty(size)
        assert pool.used_bytes() == array.nbytes <= pool.total_bytes() <= pool.get_limit()
        del array
    assert unfrag.allocator().stats()["peak_physical_bytes"] == 128 * MIB
    kept = empty(100)
    with pytest.raises(OutOfMemoryError, match="limit set to: 134,217,728"):
        empty(29)
    pool.set_limit(0)
    assert empty(100).data.ptr != kept.data.ptr


def test_a_limit_keeps_a_cache_that_is_in_use(pool):
    pool.set_limit(size=128 * MIB)
    empty(100)
    released = unfrag.allocator().stats()["released_bytes"]
    for _ in range(10):
        empty(100)
    assert unfrag.allocator().stats()["released_bytes"] == released


def test_a_lowered_limit_applies_to_cached_memory_too(pool):
    empty(100)
    pool.set_limit(fraction=50 * MIB / Device().mem_info[1])
    with pytest.raises(OutOfMemoryError):
        empty(100)


def test_the_figures_and_the_limit_leave_other_users_alone(pool):
    pool.set_limit(size=32 * MIB)
    with unfrag.allocator().allocate("200MiB"):
        array = empty(32)
        assert pool.used_bytes() == pool.total_bytes() == array.nbytes


def test_a_pool_and_arrays_from_before_the_install_carry_over(python_with_cupy):
    script = """
        import cupy, unfrag.cupy

        def fits(mebibytes):
            try:
                return cupy.empty(mebibytes << 20, cupy.uint8) is not None
            except cupy.cuda.memory.OutOfMemoryError:
                return False

        pool = cupy.get_default_memory_pool()
        older = cupy.empty(40 << 20, cupy.uint8)
        fits(50)
        unfrag.cupy.install()
        newer = cupy.empty(20 << 20, cupy.uint8)
        print(pool is cupy.get_default_memory_pool(), unfrag.allocator().stats()["live_blocks"])
        print(pool.used_bytes() >> 20, pool.total_bytes() >> 20, fits(40), fits(41))
        del older
        print(fits(80), fits(81))
        del newer
        pool.free_all_blocks()
        print(pool.total_bytes())
    """
    output = python_with_cupy(script=script, CUPY_GPU_MEMORY_LIMIT=str(100 * MIB))
    assert output.splitlines() == ["True 1", "60 60 True False", "True False", "0"]


def test_the_limit_of_the_environment_may_be_a_percentage(python_with_cupy):
    script = "import cupy; kept = cupy.empty(8 << 30, cupy.uint8); cupy.empty(1)"
    arguments = ["-m", "unfrag", "script.py"]
    error = python_with_cupy(*arguments, script=script, status=1, CUPY_GPU_MEMORY_LIMIT="10%")
    assert "_refuse" in error and "limit set to: 8,589,934,592 bytes" in error


def test_memory_hooks_hear_what_they_hear_from_cupys_own_pool(pool):
    class Listener(cupy.cuda.MemoryHook):
        def __getattribute__(self, name):
            if not name.endswith("process"):
                return super().__getattribute__(name)
            return lambda **facts: heard.append((name, sorted(facts), facts["mem_size"]))

    stories = []
    for each in (pool, cupy.cuda.MemoryPool()):
        heard = []
        with Listener():
            each.malloc(16 * MIB)
            each.malloc(16 * MIB - 5)
        each.malloc(1)
        stories.append(heard)
    assert stories[0] == stories[1] and len(heard) == 10


# --- Running out ---


def test_out_of_memory_is_cupys_own_error_with_our_diagnosis(pool):
    with unfrag.allocator().allocate("200MiB", tag="weights"):
        with pytest.raises(OutOfMemoryError, match=r"(?s)104,857,600.*weights"):
            empty(100)
        assert empty(50).data.ptr != 0


@pytest.mark.parametrize("limit", [0, 220 * MIB])
def test_garbage_is_collected_before_giving_up(pool, limit):
    pool.set_limit(limit)
    failures = unfrag.allocator().stats()["failures"]
    with garbage(200):
        assert empty(200).data.ptr != 0
    assert unfrag.allocator().stats()["failures"] == failures


def test_overflow_warns_twice_at_most_and_comes_after_collecting_garbage(python_with_cupy):
    script = """
        import gc, warnings
        import cupy, unfrag.cupy

        unfrag.cupy.install(budget="256MiB", overflow="1GiB")
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: print(message)
        gc.disable()

        cycle = [cupy.empty(150 << 20, cupy.uint8)]
        cycle.append(cycle)
        del cycle
        kept = cupy.empty(150 << 20, cupy.uint8)
        print(unfrag.allocator().stats()["overflowed_bytes"])
        for _ in range(30):
            cupy.empty(200 << 20, cupy.uint8)
    """
    on_host, first, second = python_with_cupy(script=script).splitlines()
    assert on_host == "0"
    assert "200.00 MiB did not fit on device 0" in first and "most steps overflow" in second


# --- Installing ---


@pytest.mark.parametrize(("variable", "expected"), [("slack=1%", "True 0"), ("off", "False None")])
def test_the_launcher_installs_it_without_a_driver(python, variable, expected):
    script = """
        import os, cupy
        ours = cupy.cuda.get_allocator().__module__ == "unfrag.cupy"
        print(ours, os.environ.get("NCCL_GRAPH_REGISTER"))
    """
    os.environ.pop("NCCL_GRAPH_REGISTER", None)
    arguments = ["-m", "unfrag", "script.py"]
    output = python(*arguments, script=script, UNFRAG=variable, UNFRAG_DRIVER="/nowhere.so")
    assert output == f"{expected}\n"


def test_a_launched_script_may_also_install_it(python):
    script = """
        import unfrag.cupy
        print(unfrag.cupy.install(budget="32MiB"), unfrag.allocator().largest_allocation() >> 20)
    """
    assert python("-m", "unfrag", "script.py", script=script) == "True 32\n"
    assert python("-m", "unfrag", "script.py", UNFRAG="budget=64MiB") == "True 64\n"


def test_cupys_own_pool_comes_back_on_a_device_that_unfrag_cannot_serve(python_with_cupy):
    script = """
        import warnings
        warnings.showwarning = lambda message, *_: print(message)
        from unfrag import _hooks
        _hooks.install_on_import("cupy", optional=True)
        import cupy

        pool = cupy.get_default_memory_pool()
        arrays = [cupy.zeros(1), cupy.zeros(1), pool.malloc(1)]
        print(pool.used_bytes())
    """
    warning, used = python_with_cupy(script=script, UNFRAG_SIM="vmm=no").splitlines()
    assert "unfrag is off for cupy" in warning and used == "1536"


def test_the_process_exits_quietly_with_arrays_and_busy_threads(python_with_cupy):
    script = """
        import threading, time
        import cupy, unfrag.cupy

        def churn():
            while True:
                cupy.empty(1 << 20)
                cupy.get_default_memory_pool().free_all_blocks()

        unfrag.cupy.install()
        kept = cupy.zeros(1000)
        threading.Thread(target=churn, daemon=True).start()
        time.sleep(0.05)
    """
    assert python_with_cupy(script=script) == ""


def test_the_benchmark_compares_every_case(python_with_cupy, pytestconfig):
    benchmark = pytestconfig.rootpath / "perf/python/benchmark.py"
    rows = python_with_cupy(benchmark, "--device", "sim", "--rounds", "1").splitlines()[4:]
    assert len(rows) == 9 and all(float(row.split("|")[-2]) > 0 for row in rows)
