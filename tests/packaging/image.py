"""Runs the Dockerfile of a page as a script, and then its CMD on the simulator.

usage: image.py PAGE WHEEL

The image is a new virtual environment that sees this Python's packages, PyTorch among them. Its
PATH has no compiler. From USER on, nothing in it can be written.
"""

import json
import os
import pwd
import re
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

PROGRAM = """
import shutil, torch
model = torch.nn.Linear(64, 64, device="cuda")
model(torch.empty(8, 64, device="cuda"))
assert shutil.which("c++") is None
with open("/proc/self/maps") as libraries:
    assert all("/unfrag.libs/" in line for line in libraries if "libabsl" in line)
print(torch.cuda.get_allocator_backend())
"""


class Image:
    def __init__(self, root, context):
        self.root, self.context, self.folder = root, context, root
        self.as_user = []
        self.output = ""
        self.environment = {"PATH": str(root / "bin"), "HOME": str(root), "PIP_NO_INDEX": "1"}

    def step_from(self, _):
        venv.create(self.root, symlinks=True)
        (self.root / "bin/pip").write_text('#!/bin/sh\nexec python -m pip "$@"\n')
        (self.root / "bin/pip").chmod(0o755)
        (self.packages,) = self.root.glob("lib/python*/site-packages")
        without_cupy = "import sys; sys.modules['cupy'] = None"  # The Dockerfile installs none.
        (self.packages / "base.pth").write_text(f"{site.getsitepackages()[0]}\n{without_cupy}\n")

    def step_workdir(self, path):
        self.folder = self.root / path.lstrip("/")
        self.folder.mkdir()

    def step_copy(self, words):
        *patterns, target = words.split()
        for pattern in patterns:
            (source,) = self.context.glob(pattern)
            shutil.copy(source, self.folder / target)

    def step_env(self, words):
        self.environment.update(word.split("=", 1) for word in words.split())

    def step_user(self, name):
        subprocess.run(["chmod", "-R", "a-w,a+rX", self.root], check=True)
        if os.getuid() == 0:  # The user may still read this Python, which may be in root's home.
            user = pwd.getpwnam(name)
            self.as_user = [shutil.which("setpriv"), f"--reuid={user.pw_uid}", "--clear-groups"]
            self.as_user += [f"--regid={user.pw_gid}", "--inh-caps=+dac_read_search"]
            self.as_user += ["--ambient-caps=+dac_read_search"]

    def step_run(self, command):
        self.output += self.start(["/bin/sh", "-c", command]).stdout

    def step_cmd(self, words):
        self.command = json.loads(words)

    def start(self, command, **variables):
        done = subprocess.run(
            [*self.as_user, *command],
            cwd=self.folder,
            env=self.environment | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done


def main(page, wheel, scratch):
    context = scratch / "context"
    (context / "dist").mkdir(parents=True)
    shutil.copy(wheel, context / "dist")
    (context / "train.py").write_text(PROGRAM)
    scratch.chmod(0o755)

    image = Image(scratch / "image", context)
    (dockerfile,) = re.findall(r"^```dockerfile\n(.*?)^```", page.read_text(), re.M | re.S)
    for instruction, rest in re.findall(r"^([A-Z]+) (.*)$", dockerfile, re.M):
        getattr(image, f"step_{instruction.lower()}")(rest)
    assert re.search(r"^PyTorch \S+ would use unfrag. A self-check passed", image.output, re.M)

    done = image.start(
        image.command, LD_PRELOAD=str(image.packages / "unfrag/lib/libunfrag_sim_runtime.so")
    )
    assert (done.stdout, done.stderr) == ("unfrag\n", ""), done
    print("image: 1 passed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(folder))
