"""Libraries that must know what kind of memory a tensor has, or that manage some of it."""

import ctypes
import importlib.util
import json
import os
import re
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import pytest
import torch
from harness import MIB, empty, is_marked, mark, simulate, simulator_only
from test_pools import own_pool, segments

import unfrag.torch
from unfrag.torch import _take_over

pytestmark = pytest.mark.not_installed

OLD, NEW = "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"
VMM = "expandable_segments:True"
PINNED = "pinned_num_register_threads:2"

needs_memory_saver = pytest.mark.skipif(
    importlib.util.find_spec("torch_memory_saver") is None, reason="needs torch_memory_saver"
)


def declared():
    return [os.environ.get(OLD), os.environ.get(NEW)]


def live_settings():
    torch.cuda.init()
    return torch.cuda.memory._snapshot()["allocator_settings"]


def python(script, **environment):
    """Starts a child with a copy of os.environ, as torchrun does."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def preloading(library):
    """With CUDA's libraries after it, since the loader may not find those by name."""
    cuda = set(re.findall(r"/\S*libcuda(?:rt)?\.so\S*", Path("/proc/self/maps").read_text()))
    return ":".join(filter(None, [str(library), os.environ.get("LD_PRELOAD"), *cuda]))


@pytest.mark.parametrize("variable", [OLD, NEW])
def test_the_environment_says_virtual_memory_and_keeps_the_users_settings(variable):
    os.environ[variable] = PINNED
    unfrag.torch.install()
    assert declared() == [f"{PINNED},{VMM}"] * 2 and not torch.cuda.is_initialized()
    assert live_settings()[OLD] == f"{PINNED},{VMM}"
    assert declared() == [f"{PINNED},{VMM}"] * 2


def test_a_setting_made_after_the_import_applies_and_the_truth_returns():
    unfrag.torch.install()
    os.environ[NEW] = PINNED
    assert live_settings()[OLD] == f"{PINNED},{VMM}"
    assert declared() == [f"{PINNED},{VMM}"] * 2


def test_the_environment_does_not_go_on_denying_it():
    os.environ[OLD] = "expandable_segments:False"
    with pytest.warns(UserWarning, match="does not use expandable_segments"):
        unfrag.torch.install()
    assert declared() == [VMM] * 2


def test_an_ordinary_child_inherits_only_the_users_settings():
    os.environ[NEW] = PINNED
    unfrag.torch.install()
    inherited = subprocess.check_output(["env"], text=True).splitlines()
    assert [line for line in inherited if "ALLOC_CONF" in line] == [f"{NEW}={PINNED}"]


def test_a_child_with_unfrag_off_gets_the_users_settings_back():
    os.environ[NEW] = PINNED
    unfrag.torch.install()
    script = f"import json, os; print(json.dumps([os.getenv('{OLD}'), os.getenv('{NEW}')]))"
    assert python(script, UNFRAG="off") == ([None, PINNED], "")


@simulator_only
def test_where_unfrag_steps_aside_pytorch_keeps_its_own_settings():
    simulate("vmm=no")
    _take_over(optional=True)
    with pytest.warns(UserWarning, match="unfrag is off"):
        assert is_marked(mark(empty(32 * MIB), 1), 1)
    assert declared() == [None, None] and not live_settings()["expandable_segments"]


def test_a_preloaded_memory_saver_gets_pytorchs_own_allocator(tmp_path):
    """As in SGLang, whose workers get the preload and whose first process does not."""
    library = tmp_path / "saver.so"
    compiler = os.environ.get("CXX", "c++").split()
    source = b'extern "C" void tms_pause() {}'
    subprocess.run([*compiler, "-shared", "-xc++", "-", "-o", library], input=source, check=True)
    unfrag.torch.install()
    script = f"""
        import json, os, torch
        torch.cuda.init()
        expandable = torch.cuda.memory._snapshot()["allocator_settings"]["expandable_segments"]
        print(json.dumps([torch.cuda.get_allocator_backend(), expandable, os.getenv("{OLD}")]))
    """
    found, said = python(script, LD_PRELOAD=preloading(library))
    assert found == ["native", False, None]
    assert said.count("unfrag is off for torch: torch_memory_saver is preloaded") == 1


def test_install_says_no_beside_a_preloaded_memory_saver(monkeypatch):
    monkeypatch.setattr(ctypes.CDLL, "tms_pause", None, raising=False)
    with pytest.warns(UserWarning, match="torch_memory_saver"):
        assert not unfrag.torch.install()
    assert torch.cuda.get_allocator_backend() == "native" and declared() == [None, None]


@needs_memory_saver
@pytest.mark.parametrize(("mode", "backend"), [("preload", "native"), ("torch", "unfrag")])
def test_the_memory_savers_pause_frees_its_memory(mode, backend):
    from torch_memory_saver.utils import get_binary_path_from_package

    hook = get_binary_path_from_package("torch_memory_saver_hook_mode_preload")
    environment = {"LD_PRELOAD": preloading(hook)} if mode == "preload" else {}
    unfrag.torch.install()
    script = f"""
        import json, os, torch
        from torch_memory_saver import torch_memory_saver as saver

        saver.hook_mode = "{mode}"
        with saver.region(enable_cpu_backup=True):
            weights = torch.full([64 << 20], 7, dtype=torch.uint8).cuda()
        before = torch.cuda.mem_get_info()[0]
        saver.pause()
        freed = torch.cuda.mem_get_info()[0] - before
        saver.resume()
        found = [torch.cuda.get_allocator_backend(), freed >> 20, int(weights[-1].cpu())]
        print(json.dumps(found), flush=True)
        os._exit(0)  # In its torch mode it cannot free a pool at exit, under any allocator.
    """
    assert python(script, **environment)[0] == [backend, 64, 7]


def test_a_pool_that_switches_expandable_segments_off_draws_no_warning():
    """vLLM's sleep mode does so around a pool with its own allocator."""
    unfrag.torch.install()
    settings, pool = live_settings()[OLD], own_pool()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        torch._C._accelerator_setAllocatorSettings(settings.replace(":True", ":False"))
        with torch.cuda.use_mem_pool(pool):
            weights = mark(empty(32 * MIB), 1)
        torch._C._accelerator_setAllocatorSettings(settings)
        activation = empty(16 * MIB)
    assert weights.data_ptr() in segments and is_marked(weights, 1)
    assert unfrag.allocator(0).stats()["live_bytes"] == activation.nbytes
