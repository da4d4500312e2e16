"""Where the adapter comes from: the package, the user's cache, or the compiler."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import MIB, Child, empty, is_marked, mark

import unfrag.torch
from unfrag import _command, _compiler
from unfrag.torch import _build

pytestmark = pytest.mark.not_installed


def start_with_no_adapter(folder):
    _compiler.PACKAGED_ADAPTERS = folder / "package"
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")


def compile_by_copying(folder, library=None):
    """Compiling takes long, so a script stands in for it and hands over a finished library."""
    adapter = _build.adapter_library()
    headers = adapter.with_suffix(".txt").read_text().split()
    (folder / "headers").write_text("".join(f"/include/{header} " for header in headers))
    script = 'cp "$0" adapter.so && cp "$1" adapter.d'
    words = ["sh", "-c", script, str(library or adapter), str(folder / "headers")]
    os.environ["CXX"] = shlex.join(words)
    start_with_no_adapter(folder)


def install_and_log(log):
    with open(log, "w") as sys.stderr:
        unfrag.torch.install()
    sys.stderr = sys.__stderr__
    return torch.cuda.get_allocator_backend()


def test_eight_ranks_compile_once_and_say_so(tmp_path):
    start_with_no_adapter(tmp_path)
    ranks = [Child(install_and_log, tmp_path / f"{number}.log") for number in range(8)]
    assert [one.result() for one in ranks] == ["unfrag"] * 8
    os.environ["CXX"] = "false"
    assert Child(install_and_log, tmp_path / "later.log").result() == "unfrag"
    said = "".join(log.read_text() for log in tmp_path.glob("*.log"))
    assert said.count("\n") == 1 and "compiling the adapter for PyTorch" in said


def test_compiling_ahead_of_time_leaves_no_need_for_a_compiler_or_a_cache(tmp_path):
    compile_by_copying(tmp_path)
    _compiler._PACKAGE = _compiler.PACKAGED_ADAPTERS
    record = tmp_path / "unfrag-1.dist-info" / "RECORD"
    record.parent.mkdir()
    record.touch()
    with pytest.raises(SystemExit, match="0"):
        _command.run(["compile"])
    recorded = {tmp_path / line.rstrip(",") for line in record.read_text().split()}
    assert recorded == set((tmp_path / "package").iterdir())
    os.environ["CXX"] = "false"
    unfrag.torch.install()
    assert is_marked(mark(empty(MIB), 1), 1) and torch.cuda.get_allocator_backend() == "unfrag"
    assert not (tmp_path / "cache").exists()


def test_an_adapter_fits_any_build_with_the_same_headers_and_no_other(tmp_path):
    adapter = _build.adapter_library()
    for header in adapter.with_suffix(".txt").read_text().split():
        copy = tmp_path / "include" / header
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(torch.__file__).with_name("include") / header, copy)
    patch_release = ".".join([*torch.__version__.split(".")[:2], "9"])

    def found(cuda=torch.version.cuda):
        return _compiler.find(_compiler.Pytorch(tmp_path, patch_release, cuda), adapter.parent)

    assert found() == adapter
    assert found(cuda="11.8") is None
    interface = tmp_path / "include/c10/cuda/CUDACachingAllocator.h"
    interface.write_text(interface.read_text().replace("virtual", "", 1))
    assert found() is None
    interface.unlink()
    assert found() is None


def test_a_newer_pytorch_is_checked_and_used_and_that_is_said_once(tmp_path):
    compile_by_copying(tmp_path)
    torch.__version__ = "3.0.0a0+git"
    logs = [tmp_path / "first.log", tmp_path / "second.log"]
    assert [Child(install_and_log, log).result() for log in logs] == ["unfrag"] * 2
    assert "3.0.0a0+git is newer" in logs[0].read_text()
    assert "passed a self-check" in logs[0].read_text() and logs[1].read_text() == ""


def test_a_newer_pytorch_that_fails_the_check_keeps_its_allocator(tmp_path):
    idle = tmp_path / "idle.so"
    source = 'extern "C" const char* unfrag_torch_install() { return nullptr; }'
    subprocess.run(["c++", "-shared", "-xc++", "-", "-o", idle], input=source.encode(), check=True)
    compile_by_copying(tmp_path, idle)
    torch.__version__ = "3.0.0"
    with pytest.raises(unfrag.UnavailableError, match=r"3\.0\.0 is newer.*failed the self-check"):
        unfrag.torch.install()
    assert torch.cuda.get_allocator_backend() == "native"
    assert not list((tmp_path / "cache").rglob("*.so"))

    os.environ["CXX"] = "false"
    with pytest.raises(unfrag.UnavailableError, match=r"(?s)failed the self-check.*try again now"):
        unfrag.torch.install()
    (failure,) = tmp_path.rglob("*.failed")
    os.utime(failure, (0, 0))
    with pytest.raises(unfrag.UnavailableError, match="did not compile"):
        unfrag.torch.install()


def test_an_older_pytorch_is_an_error():
    torch.__version__ = "2.10.0"
    with pytest.raises(unfrag.UnavailableError, match=r"needs PyTorch 2\.11 or newer"):
        unfrag.torch.install()


@pytest.mark.parametrize(
    ("compiler", "message"), [("no-such-compiler", "install g"), ("false", "did not compile")]
)
def test_a_missing_or_failing_compiler_is_an_error(tmp_path, compiler, message):
    start_with_no_adapter(tmp_path)
    os.environ["CXX"] = compiler
    with pytest.raises(unfrag.UnavailableError, match=message):
        unfrag.torch.install()
    assert not list(tmp_path.rglob("*.so"))


def test_a_cache_that_cannot_be_written_is_an_error_that_names_the_cure(tmp_path):
    start_with_no_adapter(tmp_path)
    (tmp_path / "cache").touch()
    with pytest.raises(unfrag.UnavailableError, match=r"cannot be written.*unfrag compile"):
        unfrag.torch.install()
