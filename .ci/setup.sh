# shellcheck shell=bash
# Installs what is missing, and builds. Sourced by ./run, at the root of the checkout.

downloads=${XDG_CACHE_HOME:-$HOME/.cache}/unfrag
cores=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

# Shows a command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    printf '%s\n' "$output" >&2
    return 1
  }
}

# Until this subshell ends, others that name the same path wait here.
take_turns() {
  local lock
  mkdir -p "$(dirname "$1")"
  exec {lock}>"$1.lock"
  flock "$lock"
}

# Each argument is a Debian package, or PROGRAM:PACKAGE if that program will do from any source.
need_packages() (
  # Elsewhere, CMake or the shell names what is missing.
  command -v apt-get >/dev/null || return 0
  take_turns "$downloads/apt"
  local item missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
  for item; do
    [[ $item == *:* ]] && command -v "${item%:*}" >/dev/null && continue
    [[ $(dpkg-query -Wf '${db:Status-Status}' "${item#*:}" 2>/dev/null) == installed ]] ||
      missing+=("${item#*:}")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Please run as root: apt-get install ${missing[*]}" >&2
      return 1
    fi
    apt=(sudo "${apt[@]}")
  fi
  echo "Installing with apt: ${missing[*]}" >&2
  # One broken third-party source must not stop the installation.
  quietly "${apt[@]}" update || true
  quietly "${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
)

need_pip() { python3 -m pip --version &>/dev/null || need_packages python3-pip ca-certificates; }

# Unpacks wheels into $downloads/NAME, unless the same ones are there: need_wheels NAME WHEEL...
need_wheels() (
  local folder=$downloads/$1
  shift
  take_turns "$folder"
  [[ $(cat "$folder/requested" 2>/dev/null) == "$*" ]] && return
  need_pip || return
  echo "Fetching into $folder: $*" >&2
  rm -rf "$folder"
  quietly python3 -m pip install --no-compile --target "$folder" "$@" || return
  echo "$*" >"$folder/requested"
)

# Points CUDA_HOME at headers of CUDA 13, which the tests' stand-in for the runtime needs.
need_cuda_headers() {
  local folder
  for folder in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda; do
    if [[ -e $folder/include/crt/host_defines.h && -d $folder/include/cccl ]] &&
      grep -q '^#define CUDA_VERSION 13' "$folder/include/cuda.h"; then
      export CUDA_HOME=$folder
      return
    fi
  done
  need_wheels cuda-headers 'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-crt==13.0.*' \
    'nvidia-cuda-cccl==13.0.*'
  export CUDA_HOME=$downloads/cuda-headers/nvidia/cu13
}

need_python_headers() {
  [[ -e $(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ||
    need_packages python3-dev
}

set_up() {
  need_packages g++:g++ cmake:cmake ninja:ninja-build ccache:ccache git:git python3:python3 \
    pkg-config:pkg-config \
    libabsl-dev libcli11-dev nlohmann-json3-dev zlib1g-dev libgmock-dev libbenchmark-dev
  need_cuda_headers
  need_python_headers
  # These reach every build below, the wheel's and the sample projects' too. With the base folder,
  # builds in sibling folders share their compiled objects.
  if command -v ninja >/dev/null; then export CMAKE_GENERATOR=Ninja; fi
  if command -v ccache >/dev/null; then
    export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$PWD
  fi
  # The cache tells compilers apart by name, and pip's builds would choose another than CMake does.
  export CXX=${CXX:-c++} CMAKE_BUILD_PARALLEL_LEVEL=$cores
}

# configure FOLDER [CMAKE ARGUMENT...]
configure() {
  quietly cmake -S . -B "$@" -DCMAKE_UNITY_BUILD=ON -DUNFRAG_CUDA_INCLUDE_DIR="$CUDA_HOME/include"
}

# Builds targets in release mode.
build() {
  configure build -DCMAKE_BUILD_TYPE=Release && cmake --build build --target "$@"
}
