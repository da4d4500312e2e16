"""`python -m unfrag`, with a stand-in for CuPy that reports when it is hooked."""

import os

import pytest


@pytest.fixture(autouse=True)
def host(tmp_path):
    (tmp_path / "cupy.py").write_text(
        "import os, types\n"
        "hooked = []\n"
        "seen_at_import = os.getenv('SET_BY_SCRIPT')\n"
        "cuda = types.SimpleNamespace(set_allocator=hooked.append)\n"
    )


def test_the_script_sees_what_plain_python_shows_it(python, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "train.py").write_text(
        "import sys\nprint(__name__, __file__, sys.path[0], sys.argv[1:])"
    )
    arguments = ["job/train.py", "--help", "-m", "x"]
    assert python("-m", "unfrag", *arguments) == python(*arguments)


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
