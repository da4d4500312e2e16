import ctypes
import os
import subprocess
import sys
import textwrap
import threading
import warnings

import pytest
import torch
from harness import MIB, Child, counter, empty, is_marked, mark, simulate, simulator_only

import unfrag.torch
from unfrag import _hooks

pytestmark = pytest.mark.not_installed

SCRIPT = """
    import sys, torch
    kept = torch.nn.Linear(64, 64, device="cuda")(torch.empty(8, 64, device="cuda"))
    sys.stdout.write(f"{torch.cuda.get_allocator_backend()} {sys.argv[1]}\\n")
"""


def run_script(folder, *launcher, **environment):
    script = folder / "train.py"
    script.write_text(textwrap.dedent(SCRIPT))
    command = [sys.executable, *launcher, str(script), "--flag"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_an_unchanged_script_runs_and_exits_quietly(tmp_path):
    Child(unfrag.torch.install).result()  # Compiling is not quiet.
    done = run_script(tmp_path, "-m", "unfrag")
    assert (done.returncode, done.stdout, done.stderr) == (0, "unfrag --flag\n", "")


def test_torchrun(tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = run_script(tmp_path, *torchrun, *rendezvous, "-m", "unfrag")
    assert (done.returncode, done.stdout) == (0, "unfrag --flag\n" * 2), done.stderr


def test_another_backend_is_refused(tmp_path):
    done = run_script(tmp_path, "-m", "unfrag", PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    assert done.returncode != 0 and "the allocator 'cudaMallocAsync'" in done.stderr


@simulator_only
def test_install_leaves_the_driver_alone():
    assert unfrag.torch.install() and unfrag.torch.install()
    assert counter("calls") == 0 and not torch.cuda.is_initialized()


def test_a_child_forked_after_install_can_allocate():
    unfrag.torch.install()
    assert Child(lambda: is_marked(mark(empty(MIB), 1), 1)).result()


def test_a_child_forked_after_cuda_started_can_only_free():
    unfrag.torch.install()
    tensors = [mark(empty(MIB), 1)]

    def child():
        tensors.clear()
        with pytest.raises(RuntimeError, match="forked subprocess"):
            empty(MIB)

    Child(child).result()
    assert is_marked(tensors[0], 1)


def test_options_come_from_arguments_and_the_environment():
    os.environ["UNFRAG"] = "budget=64MiB"
    unfrag.torch.install(chunk="4MiB")
    empty(3 * MIB)
    assert torch.cuda.memory_reserved() == 4 * MIB
    with pytest.raises(torch.OutOfMemoryError):
        empty(65 * MIB)


def test_the_environment_switches_it_off():
    os.environ["UNFRAG"] = "off"
    assert not unfrag.torch.install()
    assert torch.cuda.get_allocator_backend() == "native"
    with pytest.raises(unfrag.FailedPreconditionError, match="install"):
        unfrag.torch.GrowableTensor((4, 4))


def test_a_mistyped_option_names_the_right_ones():
    with pytest.raises(unfrag.InvalidArgumentError, match=r"bugdet.*budget"):
        unfrag.torch.install(bugdet="1GiB")
    assert torch.cuda.get_allocator_backend() == "native"


def test_too_late_is_an_error_and_harms_nothing():
    tensor = mark(empty(MIB), 1)
    with pytest.raises(unfrag.FailedPreconditionError, match=r"too late.*restart the kernel"):
        unfrag.torch.install()
    assert is_marked(tensor, 1) and torch.cuda.get_allocator_backend() == "native"


@pytest.mark.parametrize("prefix", ["TORCH_", ""])
def test_registering_every_segment_with_nccl_is_refused(prefix):
    os.environ[f"{prefix}NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"] = "1"
    with pytest.raises(unfrag.FailedPreconditionError, match="registers pages"):
        unfrag.torch.install()


@pytest.mark.parametrize("chosen", [None, "1"])
def test_nccl_registers_no_captured_buffers_unless_the_user_says_so(chosen):
    os.environ.pop("NCCL_GRAPH_REGISTER", None)
    if chosen:
        os.environ["NCCL_GRAPH_REGISTER"] = chosen
    unfrag.torch.install()
    assert os.environ["NCCL_GRAPH_REGISTER"] == (chosen or "0")


def test_settings_of_the_stock_allocator_are_not_ignored_silently():
    os.environ["PYTORCH_ALLOC_CONF"] = (
        "expandable_segments:True,max_split_size_mb:128,pinned_num_register_threads:2"
    )
    with pytest.warns(UserWarning, match="does not use max_split_size_mb from"):
        unfrag.torch.install()


def test_libraries_see_virtual_memory_and_can_ask_for_the_plain_kind():
    def expandable():
        snapshot = torch.cuda.memory._snapshot()
        kinds = {segment["address"]: segment["is_expandable"] for segment in snapshot["segments"]}
        return snapshot["allocator_settings"]["expandable_segments"], kinds

    unfrag.torch.install()
    before = empty(32 * MIB)
    assert expandable() == (True, {before.data_ptr(): True})

    torch._C._accelerator_setAllocatorSettings("expandable_segments:False")
    with pytest.warns(UserWarning, match="unfrag: while expandable_segments is False"):
        exported = mark(empty(64 * MIB), 1)
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    after = empty(32 * MIB)
    assert expandable()[1][exported.data_ptr()] is False and is_marked(exported, 1)
    assert unfrag.allocator(0).stats()["live_bytes"] == before.nbytes + after.nbytes
    del exported
    torch.cuda.empty_cache()
    assert torch.cuda.memory_allocated() == torch.cuda.memory_reserved() == 64 * MIB


def test_a_threads_first_tensor_gives_it_a_context():
    contexts = []

    def probe():
        empty(MIB)
        context = ctypes.c_void_p()
        ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
        contexts.append(context.value)

    unfrag.torch.install()
    probe()
    thread = threading.Thread(target=probe)
    thread.start()
    thread.join()
    assert contexts[0] is not None and contexts == [contexts[0]] * 2


def test_green_contexts_are_refused():
    unfrag.torch.install()
    with pytest.raises(unfrag.UnimplementedError, match=r"green contexts.*UNFRAG=off"):
        torch.cuda.green_contexts.GreenContext.create(num_sms=8)


def test_a_child_gets_the_allocator_and_its_options():
    unfrag.torch.install(chunk="6MiB")
    script = "import torch; torch.empty(5 << 20, dtype=torch.int8, device='cuda');"
    script += "print(torch.cuda.get_allocator_backend(), torch.cuda.memory_reserved() >> 20)"
    environment = os.environ | {"PYTORCH_ALLOC_CONF": "backend:native"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("unfrag 6\n", "")


@pytest.mark.parametrize(
    ("obstacle", "reason"),
    [
        ({"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}, "no allocator at all"),
        pytest.param("vmm=no", "lacks virtual memory", marks=simulator_only),
        pytest.param("vmm=refused", "lacks virtual memory", marks=simulator_only),
    ],
)
def test_the_variable_warns_once_and_steps_aside_where_unfrag_cannot_run(obstacle, reason):
    os.environ["UNFRAG_ENABLE"] = "torch"
    simulate(obstacle) if isinstance(obstacle, str) else os.environ.update(obstacle)
    with pytest.warns(UserWarning, match=f"unfrag is off for torch: .*{reason}") as warned:
        _hooks.follow_environment()
        assert is_marked(mark(empty(MIB), 1), 1)
    assert len(warned) == 1 and torch.cuda.get_allocator_backend() == "native"


def test_a_mistyped_option_is_an_error_under_the_variable_too():
    os.environ.update(UNFRAG_ENABLE="1", UNFRAG="bugdet=1GiB")
    with pytest.raises(unfrag.InvalidArgumentError, match=r"variable UNFRAG.*bugdet"):
        _hooks.follow_environment()


def test_options_that_go_unused_draw_a_warning_as_cuda_starts():
    os.environ["UNFRAG"] = "budget=1GiB"
    _hooks.follow_environment()
    with pytest.warns(UserWarning, match=r"off for torch: UNFRAG=budget=1GiB.*UNFRAG_ENABLE=1"):
        empty(MIB)
    assert torch.cuda.get_allocator_backend() == "native"


def test_options_that_wait_for_install_draw_no_warning():
    os.environ["UNFRAG"] = "budget=1GiB"
    warnings.simplefilter("error")
    _hooks.follow_environment()
    unfrag.torch.install()
    with pytest.raises(torch.OutOfMemoryError):
        empty(2048 * MIB)


def test_it_cannot_be_switched_off_while_running():
    unfrag.torch.install()
    torch.cuda.init()
    with pytest.raises(RuntimeError, match="UNFRAG=off"):
        torch.cuda.memory.caching_allocator_enable(False)
