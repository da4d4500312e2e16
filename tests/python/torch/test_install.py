import os
import subprocess
import sys
import textwrap

import pytest
import torch
from harness import MIB, Child, counter, empty, is_marked, mark, simulator_only

import unfrag.torch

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


def test_eight_ranks_compile_once_and_say_so(tmp_path):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path)

    def rank(number):
        with open(tmp_path / f"{number}.log", "w") as sys.stderr:
            unfrag.torch.install()
        sys.stderr = sys.__stderr__
        return torch.cuda.get_allocator_backend()

    ranks = [Child(rank, number) for number in range(8)]
    assert [one.result() for one in ranks] == ["unfrag"] * 8
    os.environ["CXX"] = "false"
    assert Child(rank, "later").result() == "unfrag"
    said = "".join(log.read_text() for log in tmp_path.glob("*.log"))
    assert said.count("\n") == 1 and "compiling the adapter for PyTorch" in said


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
    with pytest.raises(unfrag.FailedPreconditionError, match="too late"):
        unfrag.torch.install()
    assert is_marked(tensor, 1) and torch.cuda.get_allocator_backend() == "native"


@pytest.mark.parametrize("version", ["2.10.0", "3.0.0a0+git"])
def test_an_unknown_pytorch_is_an_error(version):
    torch.__version__ = version
    with pytest.raises(unfrag.UnavailableError, match=r"supports PyTorch 2\.11 to"):
        unfrag.torch.install()


@pytest.mark.parametrize(
    ("compiler", "message"), [("no-such-compiler", "install g"), ("false", "did not compile")]
)
def test_a_missing_or_failing_compiler_is_an_error(tmp_path, compiler, message):
    os.environ.update(XDG_CACHE_HOME=str(tmp_path), CXX=compiler)
    with pytest.raises(unfrag.UnavailableError, match=message):
        unfrag.torch.install()
    assert not list(tmp_path.rglob("*.so"))


def test_registering_every_segment_with_nccl_is_refused():
    os.environ["TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"] = "1"
    with pytest.raises(unfrag.FailedPreconditionError, match="registers pages"):
        unfrag.torch.install()


def test_settings_of_the_stock_allocator_are_not_ignored_silently():
    os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True,pinned_num_register_threads:2"
    with pytest.warns(UserWarning, match="does not use expandable_segments from"):
        unfrag.torch.install()


def test_it_cannot_be_switched_off_while_running():
    unfrag.torch.install()
    torch.cuda.init()
    with pytest.raises(RuntimeError, match="UNFRAG=off"):
        torch.cuda.memory.caching_allocator_enable(False)
