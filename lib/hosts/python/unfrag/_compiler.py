"""Compiles the adapter against one PyTorch, and finds an adapter that fits it.

PyTorch's C++ interface may change in any release. So an adapter is named after what it was compiled
from, and has beside it the list of PyTorch's headers that went into it. It fits every build of
PyTorch in which those headers are the same. Nothing here imports PyTorch.
"""

import hashlib
import os
import platform
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from unfrag import _native, _trial
from unfrag._errors import UnavailableError

# The versions of PyTorch that the tests cover.
OLDEST = (2, 11)
NEWEST = (2, 16)

_PACKAGE = Path(__file__).parent
PACKAGED_ADAPTERS = _PACKAGE / "torch" / "compiled"
_SOURCES = _PACKAGE / "torch" / "adapter"
if not _SOURCES.is_dir():  # In a checkout.
    _SOURCES = _PACKAGE.parents[1] / "torch"

_LANGUAGE = ("-std=c++20", "-D_GLIBCXX_USE_CXX11_ABI=1")
_CODE = ("-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-fno-plt", "-shared", "-pthread")
_LIBRARIES = ("-Wl,--no-as-needed", "-lc10", "-lc10_cuda", "-ltorch_cpu")


@dataclass(frozen=True)
class Pytorch:
    """A CUDA build of PyTorch that is not too old."""

    folder: Path
    version: str
    cuda: str | None

    @classmethod
    def at(cls, folder: Path) -> "Pytorch":
        try:
            facts = runpy.run_path(str(folder / "version.py"))
            return cls(folder.absolute(), facts["__version__"], facts["cuda"])
        except (OSError, KeyError):
            raise UnavailableError(f"{folder} is not the folder of PyTorch's package") from None

    def __post_init__(self) -> None:
        if self.minor_version < OLDEST:
            raise UnavailableError(
                f"unfrag needs PyTorch {_dotted(OLDEST)} or newer, and this is {self.version}"
            )
        if self.cuda is None:
            raise UnavailableError(f"PyTorch {self.version} was built without CUDA")

    @property
    def minor_version(self) -> tuple[int, ...]:
        return _minor_version(self.version)

    @property
    def cuda_major(self) -> str:
        return str(self.cuda).split(".")[0]

    @property
    def include(self) -> Path:
        return self.folder / "include"


def is_untested(version: str) -> bool:
    return _minor_version(version) > NEWEST


def find(pytorch: Pytorch, folder: Path) -> Path | None:
    """The adapter in `folder` that fits `pytorch`, if there is one."""
    prefix = _name_prefix(pytorch)
    for adapter in folder.glob(f"{prefix}-*.so"):
        try:
            headers = adapter.with_suffix(".txt").read_text().split()
            if adapter.name == _name(prefix, pytorch, headers):
                return adapter
        except OSError:  # This PyTorch lacks one of them.
            continue
    return None


def compile_into(pytorch: Pytorch, folder: Path) -> Path:
    """Raises OSError if `folder` cannot be written."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        _say(f"compiling the adapter for PyTorch {pytorch.version}, once, into {folder}")
        library = Path(scratch, "adapter.so")
        headers = _run_compiler(pytorch, library)
        if is_untested(pytorch.version):
            _check_untested(pytorch, library)
        adapter = folder / _name(_name_prefix(pytorch), pytorch, headers)
        adapter.with_suffix(".txt").write_text("".join(f"{header}\n" for header in headers))
        return library.replace(adapter)  # Nobody sees half a file, or one that failed its check.


def compile_into_package(pytorch: Pytorch) -> Path:
    adapter = compile_into(pytorch, PACKAGED_ADAPTERS)
    # Files that pip does not know of would outlast uninstalling, and `import unfrag` still succeed.
    for record in _PACKAGE.parent.glob("unfrag-*.dist-info/RECORD"):
        with record.open("a") as installed_files:
            for path in (adapter, adapter.with_suffix(".txt")):
                print(f"{os.path.relpath(path, _PACKAGE.parent)},,", file=installed_files)
    return adapter


def compiler_flags(pytorch: Pytorch) -> list[str]:
    headers = ("c10/cuda/CUDACachingAllocator.h", "c10/core/CachingDeviceAllocator.h")
    try:
        interface = "".join((pytorch.include / one).read_text(encoding="utf-8") for one in headers)
    except OSError as error:
        raise UnavailableError(f"the adapter needs PyTorch's C++ headers: {error}") from None
    features = re.findall(r"^(\w+) (\w+)$", (_SOURCES / "features.txt").read_text(), re.M)
    return [
        *_LANGUAGE,
        *(f"-D{macro}" for macro, word in features if word in interface),
        f"-I{_native.include_dir()}",
        *(f"-isystem{folder}" for folder in (pytorch.include, *_cuda_include_dirs(pytorch))),
    ]


def _name_prefix(pytorch: Pytorch) -> str:
    # The adapter asks for the library by its name.
    recipe = (*_LANGUAGE, *_CODE, *_LIBRARIES, platform.machine(), _native.library_path().name)
    headers = _native.include_dir() / "unfrag"
    sources = [headers / "c_api.h", headers / "internal/spin_lock.h", *sorted(_SOURCES.glob("*.*"))]
    ours = _digest([repr(recipe).encode(), *map(Path.read_bytes, sources)])
    return f"{_dotted(pytorch.minor_version)}-cu{pytorch.cuda_major}-{ours}"


def _name(prefix: str, pytorch: Pytorch, headers: list[str]) -> str:
    return f"{prefix}-{_digest((pytorch.include / one).read_bytes() for one in headers)}.so"


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def _minor_version(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:2])


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _say(news: str) -> None:
    print(f"unfrag: {news}", file=sys.stderr, flush=True)


def _cuda_include_dirs(pytorch: Pytorch) -> list[Path]:
    """Prefers the headers that pip installed with PyTorch, so that no toolkit is needed."""
    packages = [pytorch.folder.parent, *(Path(entry).absolute() for entry in sys.path)]
    # NVIDIA's runtime wheel lacks crt/, and Triton's has it.
    wheels = (f"nvidia/cu{pytorch.cuda_major}", "nvidia/cuda_runtime", "triton/backends/nvidia")
    toolkits = (os.getenv("CUDA_HOME"), os.getenv("CUDA_PATH"), "/usr/local/cuda", "/usr")
    roots = [folder / wheel for wheel in wheels for folder in packages]
    roots += [Path(toolkit) for toolkit in toolkits if toolkit]

    found = []
    for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
        folder = next((root for root in roots if os.path.exists(root / "include" / header)), None)
        if folder is None:
            raise UnavailableError(
                f"the PyTorch adapter needs the CUDA header {header}: set CUDA_HOME to a toolkit, "
                "or pip install nvidia-cuda-runtime nvidia-cuda-crt"
            )
        if folder != Path("/usr"):  # Naming the system's own folder breaks the C++ headers.
            found.append(folder / "include")
    return found


def _run_compiler(pytorch: Pytorch, library: Path) -> list[str]:
    """Returns those of PyTorch's headers that the compiler read."""
    dependencies = library.with_suffix(".d")
    # As one unit, so that PyTorch's headers are read once and the warm path is inlined.
    source = "".join(f'#include "{path.name}"\n' for path in sorted(_SOURCES.glob("*.cc")))
    command = [*shlex.split(os.environ.get("CXX") or "c++"), *compiler_flags(pytorch), *_CODE]
    command += [f"-iquote{_SOURCES}", "-MD", "-MF", dependencies.name, "-o", library.name]
    command += ["-x", "c++", "-", "-x", "none", str(_native.library_path())]
    command += [f"-L{pytorch.folder / 'lib'}", *_LIBRARIES]
    try:
        done = subprocess.run(
            command,
            input=source,
            capture_output=True,
            text=True,
            errors="replace",
            cwd=library.parent,
        )
    except OSError as error:
        raise UnavailableError(
            f"no adapter in this package fits PyTorch {pytorch.version}, and making one needs a "
            f"C++20 compiler ({error}): install g++, or set CXX. For an image with no compiler, "
            "run `unfrag compile` in a build stage"
        ) from None
    if done.returncode != 0:
        raise UnavailableError(
            f"the adapter did not compile against PyTorch {pytorch.version}:\n"
            f"{shlex.join(command)}\n{done.stderr[:4000]}"
        )
    names = re.findall(r"\S*/include/(\S+)", dependencies.read_text(errors="replace"))
    # Reading the thousands of operators' headers would slow each start. They define no layout, and
    # a changed signature is a missing symbol at load.
    names = [name for name in set(names) if not name.startswith("ATen/ops/")]
    return sorted(name for name in names if (pytorch.include / name).is_file())


def _check_untested(pytorch: Pytorch, library: Path) -> None:
    outcome = _trial.run("torch", adapter=library)
    untested = f"PyTorch {pytorch.version} is newer than the newest tested, {_dotted(NEWEST)}"
    if outcome.problem is not None:
        raise UnavailableError(f"{untested}, and failed the self-check: {outcome.problem}")
    if outcome.ran_on is None:
        raise UnavailableError(f"{untested}, and its self-check needs a GPU")
    _say(f"{untested}. It passed a self-check on {outcome.ran_on}, so unfrag will serve it")
