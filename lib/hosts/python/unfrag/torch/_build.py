"""Compiles the adapter against the installed PyTorch, whose C++ interface changes each release."""

import contextlib
import fcntl
import hashlib
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from unfrag import _native
from unfrag._errors import UnavailableError

OLDEST = (2, 11)
NEWEST = (2, 16)

_PACKAGED_SOURCES = Path(__file__).with_name("adapter")
_SOURCES = _PACKAGED_SOURCES if _PACKAGED_SOURCES.is_dir() else Path(__file__).parents[3] / "torch"
_TORCH = Path(torch.__file__).parent


def adapter_library() -> Path:
    """The compiled adapter, from the cache if it is there."""
    _check_torch()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "unfrag" / "torch"
    library = cache / f"adapter-{torch.__version__}-{_fingerprint()}.so"
    if not library.exists():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with _one_at_a_time(library.with_suffix(".lock")):
                if not library.exists():
                    _compile(library)
        except OSError as error:
            raise UnavailableError(
                f"cannot write the PyTorch adapter to {cache}: {error}. Set XDG_CACHE_HOME to a "
                "folder that you can write to"
            ) from None
    return library


def compiler_flags() -> list[str]:
    include = _TORCH / "include"
    headers = ("c10/cuda/CUDACachingAllocator.h", "c10/core/CachingDeviceAllocator.h")
    interface = "".join((include / header).read_text(encoding="utf-8") for header in headers)
    features = re.findall(r"^(\w+) (\w+)$", (_SOURCES / "features.txt").read_text(), re.M)
    return [
        "-std=c++20",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-D{macro}" for macro, word in features if word in interface),
        f"-I{_native.include_dir()}",
        *(f"-isystem{folder}" for folder in (include, *_cuda_include_dirs())),
    ]


def _check_torch() -> None:
    release = tuple(int(part) for part in re.findall(r"\d+", torch.__version__)[:2])
    if not OLDEST <= release <= NEWEST:
        supported = " to ".join(f"{major}.{minor}" for major, minor in (OLDEST, NEWEST))
        raise UnavailableError(
            f"this unfrag supports PyTorch {supported}, and this is PyTorch {torch.__version__}"
        )
    if torch.version.cuda is None:
        raise UnavailableError(f"PyTorch {torch.__version__} was built without CUDA")


def _fingerprint() -> str:
    digest = hashlib.sha256(f"{torch.version.git_version} {platform.machine()}".encode())
    digest.update(_native.library_path().name.encode())  # The adapter asks for it by name.
    c_api = _native.include_dir() / "unfrag" / "c_api.h"
    for path in (Path(__file__), c_api, *sorted(_SOURCES.glob("*.*"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _cuda_include_dirs() -> list[Path]:
    """Prefers the headers that pip installed with PyTorch, so that no toolkit is needed."""
    packages = [_TORCH.parent, *map(Path, sys.path)]
    major = str(torch.version.cuda).split(".")[0]
    # NVIDIA's runtime wheel lacks crt/, and Triton's has it.
    wheels = (f"nvidia/cu{major}", "nvidia/cuda_runtime", "triton/backends/nvidia")
    toolkits = (os.getenv("CUDA_HOME"), os.getenv("CUDA_PATH"), "/usr/local/cuda", "/usr")
    roots = [folder / wheel for wheel in wheels for folder in packages]
    roots += [Path(toolkit) for toolkit in toolkits if toolkit]

    found = []
    for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
        folder = next((root for root in roots if (root / "include" / header).exists()), None)
        if folder is None:
            raise UnavailableError(
                f"the PyTorch adapter needs the CUDA header {header}: set CUDA_HOME to a toolkit, "
                "or pip install nvidia-cuda-runtime nvidia-cuda-crt"
            )
        if folder != Path("/usr"):  # Naming the system's own folder breaks the C++ headers.
            found.append(folder / "include")
    return found


@contextlib.contextmanager
def _one_at_a_time(lock_file: Path) -> Iterator[None]:
    with lock_file.open("a") as lock:
        # Some cluster file systems have no locks. Then each rank compiles, which is only slower.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _compile(library: Path) -> None:
    print(
        f"unfrag: compiling the adapter for PyTorch {torch.__version__}, once, into {library}",
        file=sys.stderr,
        flush=True,
    )
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    # As one unit, so that PyTorch's headers are read once and the warm path is inlined.
    source = "".join(f'#include "{path.name}"\n' for path in sorted(_SOURCES.glob("*.cc")))
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
        output = Path(scratch) / library.name
        command = [*compiler, *compiler_flags(), f"-iquote{_SOURCES}", "-O2", "-DNDEBUG", "-fPIC"]
        command += ["-fvisibility=hidden", "-fno-plt", "-shared", "-pthread", "-o", str(output)]
        command += ["-x", "c++", "-", "-x", "none", str(_native.library_path())]
        command += [f"-L{_TORCH / 'lib'}", "-lc10", "-lc10_cuda", "-ltorch_cpu"]
        try:
            done = subprocess.run(
                command, input=source, capture_output=True, text=True, errors="replace", cwd=scratch
            )
        except OSError as error:
            raise UnavailableError(
                f"the PyTorch adapter needs a C++20 compiler ({error}): install g++, or set CXX"
            ) from None
        if done.returncode != 0:
            raise UnavailableError(
                f"the adapter did not compile against PyTorch {torch.__version__}:\n"
                f"{shlex.join(command)}\n{done.stderr[:4000]}"
            )
        output.replace(library)  # Nobody sees half a file.
