"""The real CuPy, as far as it runs with no GPU.

Its CUDA runtime is linked statically and finds no driver, so the two calls that ask for the current
device and stream are replaced. Arrays, views and CuPy's allocator hook are real; no kernel runs.
"""

import ctypes
import gc
import weakref

import cupy
import pytest

import unfrag

MIB = 1 << 20


class Stream:
    def __init__(self, handle):
        self.ptr = handle


@pytest.fixture
def current(sim, monkeypatch):
    current = {"device": 0, "stream": cupy.cuda.Stream.null}
    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: current["device"])
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda device: current["stream"])
    assert unfrag.cupy.install(budget="256MiB")
    yield current
    assert unfrag.allocator().stats()["live_bytes"] == 0


def test_an_array_lives_as_long_as_its_views(current):
    array = cupy.empty((1000, 1000), cupy.float32)
    (block,) = unfrag.allocator().largest_blocks()
    assert (block["address"], block["bytes"]) == (array.data.ptr, 4_000_000)
    view = array[10:].T
    del array
    assert unfrag.allocator().stats()["live_bytes"] == 4_000_000
    del view


def test_an_empty_array_takes_nothing(current):
    array = cupy.empty(0)
    unfrag.cupy.record_stream(array, None)
    assert array.data.ptr == 0


def test_follows_the_current_device(current):
    current["device"] = 1
    array = cupy.empty(10)
    assert array.data.device_id == 1
    assert unfrag.allocator(1).stats()["live_bytes"] == 80


def test_reuse_is_ordered_across_streams_that_the_program_drops(current, sim):
    for value in range(3):
        current["stream"] = Stream(sim.new_stream())
        array = cupy.empty(200 * MIB, cupy.uint8)
        sim.fill(array.data.ptr, MIB, value, current["stream"].ptr)
        stream = weakref.ref(current.pop("stream"))
        assert stream() is not None
        del array
        assert stream() is None


def test_record_stream(current, sim):
    current["stream"], other = Stream(sim.new_stream()), Stream(sim.new_stream())
    array = cupy.empty(256 * MIB, cupy.uint8)
    sim.call("cuCtxSynchronize")
    unfrag.cupy.record_stream(array[5:], other)
    sim.fill(array.data.ptr, MIB, 1, other.ptr)
    del array
    array = cupy.empty(256 * MIB, cupy.uint8)
    sim.fill(array.data.ptr, array.size, 2, current["stream"].ptr)


def test_allocating_in_a_capture_raises_and_leaves_it_valid(current, sim):
    current["stream"] = Stream(sim.new_stream())
    handle, graph = ctypes.c_void_p(current["stream"].ptr), ctypes.c_void_p()
    before = cupy.empty(10)
    sim.call("cuStreamBeginCapture_v2", handle, 0)
    with pytest.raises(unfrag.FailedPreconditionError, match="captur"):
        cupy.empty(10)
    del before
    sim.call("cuStreamEndCapture", handle, ctypes.byref(graph))
    sim.call("cuGraphDestroy", graph)
    cupy.empty(1)  # Carries out the free that the capture postponed.


def test_out_of_memory_is_cupys_own_error_with_our_diagnosis(current):
    with unfrag.allocator().allocate("200MiB", tag="weights"):
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match=r"(?s)104,857,600.*weights"):
            cupy.empty(100 * MIB, cupy.uint8)
        assert cupy.empty(50 * MIB, cupy.uint8).data.ptr != 0


def test_garbage_is_collected_before_giving_up(current):
    gc.disable()
    try:
        cycle = [cupy.empty(200 * MIB, cupy.uint8)]
        cycle.append(cycle)
        del cycle
        assert cupy.empty(200 * MIB, cupy.uint8).data.ptr != 0
    finally:
        gc.enable()


@pytest.mark.parametrize(("variable", "installed"), [("slack=1%", True), ("off", False)])
def test_the_launcher_installs_it_without_a_driver(python, variable, installed):
    script = "import cupy; print(cupy.cuda.get_allocator().__module__ == 'unfrag.cupy')"
    arguments = ["-m", "unfrag", "script.py"]
    output = python(*arguments, script=script, UNFRAG=variable, UNFRAG_DRIVER="/nowhere.so")
    assert output == f"{installed}\n"


def test_a_launched_script_may_also_install_it(python):
    script = """
        import unfrag.cupy
        print(unfrag.cupy.install(budget="32MiB"), unfrag.allocator().largest_allocation() >> 20)
    """
    assert python("-m", "unfrag", "script.py", script=script) == "True 32\n"
    assert python("-m", "unfrag", "script.py", UNFRAG="budget=64MiB") == "True 64\n"


def test_overflow_warns_twice_at_most_and_comes_after_collecting_garbage(python):
    script = """
        import gc, warnings
        import cupy, unfrag.cupy

        cupy.cuda.runtime.getDevice = lambda: 0
        cupy.cuda.get_current_stream = lambda device: cupy.cuda.Stream.null
        unfrag.cupy.install(budget="256MiB", overflow="1GiB")
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: print(message)
        gc.disable()

        cycle = [cupy.empty(150 << 20, cupy.uint8)]
        cycle.append(cycle)
        del cycle
        kept = cupy.empty(150 << 20, cupy.uint8)
        print(unfrag.allocator().stats()["overflow_live_bytes"])
        for _ in range(30):
            cupy.empty(200 << 20, cupy.uint8)
    """
    on_host, first, second = python(script=script).splitlines()
    assert on_host == "0"
    assert "200.00 MiB did not fit on device 0" in first and "most steps overflow" in second
