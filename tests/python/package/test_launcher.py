"""The ways to switch unfrag on, with a stand-in for CuPy that reports when it is hooked."""

import os
import re
import sys
import zipapp

import pytest

from unfrag import _command, _settings

HOOKS = "import cupy; print(len(cupy.hooked))"
installed_only = pytest.mark.skipif(not _settings._has_pth_file(), reason="needs pip install")


@pytest.fixture(autouse=True)
def host(tmp_path):
    (tmp_path / "cupy.py").write_text(
        "import os, types\n"
        "hooked = []\n"
        "seen_at_import = os.getenv('SET_BY_SCRIPT')\n"
        "cuda = types.SimpleNamespace(set_allocator=hooked.append, get_allocator=lambda: str)\n"
        "cuda.runtime = types.SimpleNamespace(getDevice=int)\n"
        "cuda.get_current_stream = lambda device: None\n"
    )


def test_the_script_sees_what_plain_python_shows_it(python, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "train.py").write_text(
        "import sys\nprint(__name__, __file__, sys.path[0], sys.argv[1:])"
    )
    (tmp_path / "job" / "__main__.py").write_text("import sys\nprint(__name__, sys.argv)")
    zipapp.create_archive(tmp_path / "job")
    for program in (["job/train.py"], ["-m", "job.train"], ["job"], ["job.pyz"]):
        arguments = [*program, "--help", "-m", "x"]
        assert python("-m", "unfrag", *arguments) == python(*arguments)


@pytest.mark.parametrize("program", [["script.py"], ["-m", "script"]], ids=["script", "module"])
def test_the_script_stays_the_main_module_for_threads_and_exit_handlers(python, program):
    script = """
        import atexit, pickle, threading
        class Settings: pass
        def save(): print(type(pickle.loads(pickle.dumps(Settings()))).__name__)
        threading.Thread(target=lambda: (threading.main_thread().join(), save())).start()
        atexit.register(save)
    """
    assert python("-m", "unfrag", *program, script=script) == "Settings\n" * 2


def test_it_runs_programs_on_the_path(python, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "launch").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"')
    (tmp_path / "bin" / "launch").chmod(0o755)
    path = os.pathsep.join([str(tmp_path / "bin"), os.environ["PATH"]])
    assert python("-m", "unfrag", "launch", "-c", HOOKS, PATH=path) == "1\n"
    assert python("-m", "unfrag", "bin/launch", "-c", HOOKS) == "1\n"


def test_each_command_does_the_others_job(python):
    command = "from unfrag._command import main; main()"
    listing = python("-c", command, "--help").partition("Subcommands:")[2].split("\n\n")[0]
    assert sorted(re.findall(r"^  (\w+)", listing, re.M)) == sorted(_command.TOOL_COMMANDS)
    arguments = ["replay", "--help"]
    assert python("-m", "unfrag", *arguments) == python("-c", command, *arguments)
    assert python("-c", command, "script.py", script=HOOKS) == "1\n"


@installed_only
@pytest.mark.parametrize(("value", "hooks"), [("1", 1), ("cupy", 1), ("torch", 0), ("off", 0)])
def test_the_variable_alone_switches_it_on(python, value, hooks):
    assert python("-c", HOOKS, UNFRAG_ENABLE=value, PYTHONPATH="") == f"{hooks}\n"


@installed_only
def test_without_the_variable_nothing_is_imported(python):
    assert python("-c", "import sys; print('unfrag' in sys.modules)") == "False\n"


def test_the_variable_leaves_cupys_allocator_on_an_unsupported_device(python):
    script = """
        import warnings, cupy, unfrag._hooks
        unfrag._hooks.follow_environment()
        with warnings.catch_warnings(record=True) as warned:
            print([cupy.hooked[-1](size) for size in (1, 2)], len(warned), warned[0].message)
    """
    said = python(script=script, UNFRAG_ENABLE="cupy", UNFRAG_SIM="vmm=no")
    assert said.startswith("['1', '2'] 1 unfrag is off for cupy: ")


def test_children_inherit_an_install_and_may_override_its_options(python, tmp_path):
    script = """
        import subprocess, sys, cupy, unfrag.cupy
        if len(sys.argv) == 1:
            unfrag.cupy.install(budget="64MiB", chunk="4MiB", trace="parent.csv")
            subprocess.run([sys.executable, "script.py", "child"])
        else:
            print(len(cupy.hooked))
            unfrag.cupy.install(chunk="8MiB")
            unfrag.allocator().allocate("2MiB")
            print(unfrag.allocator().stats()["physical_bytes"] >> 20)
            print(unfrag.allocator().largest_allocation() >> 20)
    """
    assert python(script=script) == "1\n8\n64\n"
    assert not (tmp_path / "parent.csv").exists()


def test_the_host_is_hooked_at_its_import_and_no_sooner(python):
    script = """
        import os
        os.environ["SET_BY_SCRIPT"] = "first"
        import cupy
        print(cupy.seen_at_import, len(cupy.hooked), type(cupy.__spec__.loader).__name__)
    """
    expected = "first 1 SourceFileLoader\n"
    assert python("-m", "unfrag", "script.py", script=script) == expected
    assert python("-m", "unfrag", "-m", "script") == expected


@pytest.mark.parametrize(("variable", "hooks"), [("", 1), ("OFF", 0)])
def test_spawned_workers_are_hooked_too(python, variable, hooks):
    script = """
        import multiprocessing, cupy
        def work():
            print(len(cupy.hooked))
        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process(target=work)
            worker.start()
            worker.join()
    """
    assert python("-m", "unfrag", "script.py", script=script, UNFRAG=variable) == f"{hooks}\n"


def test_a_child_still_gets_the_users_sitecustomize(python, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("whose = 'theirs'")
    script = """
        import subprocess, sys
        subprocess.run([sys.executable, "-c", "import sitecustomize; print(sitecustomize.whose)"])
    """
    path = os.pathsep.join([str(tmp_path / "site"), os.getenv("PYTHONPATH", "")])
    assert python("-m", "unfrag", "script.py", script=script, PYTHONPATH=path) == "theirs\n"


def test_the_exit_status_is_the_scripts(python):
    python("-m", "unfrag", "script.py", script="raise SystemExit(7)", status=7)


def test_mistakes_stop_it_before_the_script_runs(python):
    error = python("-m", "unfrag", "script.py", script="", status=2, UNFRAG="bugdet=1GiB")
    assert all(word in error for word in ("UNFRAG", "bugdet", "budget"))
    assert "no such file" in python("-m", "unfrag", "missing.py", status=2)
    assert "usage" in python("-m", "unfrag", status=2)
