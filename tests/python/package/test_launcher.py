"""The ways to switch unfrag on, with a stand-in for CuPy that reports when it is hooked."""

import json
import os
import re
import subprocess
import sys
import zipapp

import pytest

from unfrag import _command, _settings

HOOKS = "import cupy; print(len(cupy.hooked))"
installed_only = pytest.mark.skipif(not _settings._has_pth_file(), reason="needs pip install")


@pytest.fixture(autouse=True)
def host(tmp_path):
    (tmp_path / "cupy.py").write_text(
        "import os, sys, types\n"
        "__version__ = '14.0.0'\n"
        "hooked = []\n"
        "seen_at_import = os.getenv('SET_BY_SCRIPT')\n"
        "cuda = types.SimpleNamespace(set_allocator=hooked.append)\n"
        "pool = types.SimpleNamespace(malloc=None)\n"
        "sys.modules['unfrag._cupy_pool'] = types.SimpleNamespace(adopt=lambda optional: pool)\n"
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


@pytest.mark.parametrize(("variable", "hooks"), [("", 1), ("OFF", 0), ("0", 0), ("none", 0)])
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


@installed_only
@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"UNFRAG_ENABLE": "1", "UNFRAG": "bugdet=1GiB"}, "variable UNFRAG: .*bugdet"),
        ({"UNFRAG": "bugdet=1GiB"}, "variable UNFRAG: .*bugdet"),
        ({"UNFRAG": "1"}, "set UNFRAG_ENABLE=1"),
        ({"UNFRAG_ENABLE": "ture"}, "UNFRAG_ENABLE must be .* 'ture'"),
    ],
)
def test_a_mistake_in_a_variable_stops_every_import_of_a_framework(python, environment, cause):
    script = """
        try:
            import cupy
        except Exception:
            import cupy
    """
    assert re.search(cause, python(script=script, status=1, **environment).splitlines()[-1])
    assert python("-c", "print('other programs run')", **environment) == "other programs run\n"


@installed_only
def test_options_alone_draw_one_warning_when_memory_is_first_asked_for(python, tmp_path):
    with (tmp_path / "cupy.py").open("a") as cupy:
        cupy.write("cuda.get_allocator = lambda: hooked[-1] if hooked else str\n")
    script = """
        import warnings, cupy
        first = cupy.hooked[-1]
        with warnings.catch_warnings(record=True) as warned:
            print(first(1), first(2), cupy.hooked[-1] is str, len(warned), warned[0].message)
    """
    said = python(script=script, UNFRAG="budget=1GiB")
    assert re.match("1 2 True 1 unfrag is off for cupy: UNFRAG=budget=1GiB.*UNFRAG_ENABLE=1", said)
    assert python("-c", HOOKS, UNFRAG="budget=1GiB", UNFRAG_ENABLE="0") == "0\n"
    assert python("-m", "unfrag", "script.py", script=HOOKS, UNFRAG="budget=1GiB") == "1\n"


def doctor(tmp_path, *arguments, **environment):
    command = [sys.executable, "-m", "unfrag", "doctor", "--device", "sim", *arguments]
    environment = os.environ | environment
    return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("environment", "status", "reason"),
    [
        ({"UNFRAG_ENABLE": "1"}, 0, None),
        ({}, 0, "Set UNFRAG_ENABLE=1"),
        ({"UNFRAG_ENABLE": "1", "UNFRAG": "off"}, 0, "UNFRAG switches it off"),
        ({"UNFRAG_ENABLE": "1", "UNFRAG": "bugdet=1GiB"}, 1, "bugdet"),
    ],
)
def test_the_doctor_says_whether_a_framework_would_use_it(tmp_path, environment, status, reason):
    done = doctor(tmp_path, "--json", **environment)
    report = json.loads(done.stdout)
    cupy = report["frameworks"]["cupy"]
    assert done.returncode == status and report["probes"]
    assert (cupy["version"], cupy["uses_unfrag"]) == ("14.0.0", reason is None)
    assert cupy["reason"] is None if reason is None else reason in cupy["reason"]


def test_the_doctor_outlives_a_framework_that_crashes(tmp_path):
    (tmp_path / "torch.py").write_text("import os; os.kill(os.getpid(), 9)")
    done = doctor(tmp_path, UNFRAG_ENABLE="1")
    assert done.returncode == 1
    assert "PyTorch would not use unfrag: a trial ended with Killed" in done.stdout
    assert "CuPy 14.0.0 would use unfrag" in done.stdout


def test_the_doctor_passes_on_a_refusal(tmp_path):
    done = doctor(tmp_path, "--no-such-flag")
    assert (done.returncode, done.stdout) == (2, "") and "--no-such-flag" in done.stderr


def test_compiling_names_a_folder_that_is_not_pytorch(python):
    assert "not the folder" in python("-m", "unfrag", "compile", "--torch", ".", status=2)
