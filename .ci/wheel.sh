# shellcheck shell=bash disable=SC2154
# Builds the manylinux wheel, with its PyTorch adapters. Sourced by ./run after setup.sh.

need_wheel_tools() {
  need_packages unzip:unzip
  need_wheels wheel-tools 'pip>=25.1' 'auditwheel>=6.4' patchelf wheel
}

# wheel_tool MODULE ARGUMENT...
wheel_tool() {
  PYTHONPATH=$downloads/wheel-tools PATH=$downloads/wheel-tools/bin:$PATH python3 -m "$@"
}

# With these, and a build folder as deep as build/ is, the compiler cache serves pip's builds.
pip_building() {
  wheel_tool pip "$@" --quiet --config-settings build-dir=build-wheel \
    --config-settings cmake.define.UNFRAG_CUDA_INCLUDE_DIR="$CUDA_HOME/include"
}

# The minor versions of PyTorch that unfrag supports, oldest first.
supported_torch() {
  PYTHONPATH=lib/hosts/python python3 -c 'from unfrag._compiler import OLDEST, NEWEST
for minor in range(OLDEST[1], NEWEST[1] + 1): print(f"{OLDEST[0]}.{minor}")'
}

# PyTorch's headers are the same for every Python, and each supported release exists for this one.
torch_wheels=(--python-version 3.12 --only-binary :all:)

# The releases of the given minor versions, newest first.
torch_releases() {
  local minor all
  all=$(wheel_tool pip index versions "${torch_wheels[@]}" --json torch) || return
  for minor; do
    grep -oP "\"\\K\\Q$minor\\E\\.\\d+(?=\")" <<<"$all" | sort -Vru | grep . ||
      { echo "pip finds no release of PyTorch $minor" >&2 && return 1; }
  done
}

# Keeps what the compiler needs of one release: its headers, CUDA's, and its libraries' names.
need_torch_headers() (
  local folder=$downloads/torch-headers/$1 cuda library
  take_turns "$folder"
  [[ ! -d $folder ]] || return 0
  echo "Fetching into $folder: PyTorch $1, without its dependencies" >&2
  rm -rf "$folder.part"
  quietly wheel_tool pip download "${torch_wheels[@]}" --no-deps --no-cache-dir \
    --dest "$folder.part" "torch==$1" || return
  cd "$folder.part" || return
  unzip -q torch-*.whl 'torch/include/*' torch/version.py || return
  cuda=$(python3 -c 'import runpy; print(runpy.run_path("torch/version.py")["cuda"])')
  quietly wheel_tool pip install --no-deps --target . nvidia-cuda-{runtime,crt}"==$cuda.*" || return
  # Empty libraries make the linker record their names. The real ones supply the symbols at load.
  mkdir torch/lib
  "$CXX" -shared -x c++ /dev/null -o empty.so || return
  for library in $(unzip -Z1 torch-*.whl 'torch/lib/*.so'); do cp empty.so "$library"; done
  rm torch-*.whl empty.so
  mv "$folder.part" "$folder"
)

# Prints the folder of each release of the given minor versions.
need_torch_releases() {
  local release releases
  releases=$(torch_releases "$@") || return
  for release in $releases; do
    need_torch_headers "$release" || return
    echo "$downloads/torch-headers/$release/torch"
  done
}

# make_wheel FOLDER MINOR_VERSION...
make_wheel() (
  local work root folders folder
  need_wheel_tools || return
  folders=$(need_torch_releases "${@:2}") || return
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  pip_building wheel --no-deps --wheel-dir "$work/plain" . || return
  quietly wheel_tool wheel unpack --dest "$work/unpacked" "$work"/plain/*.whl || return
  root=$(echo "$work"/unpacked/*)
  # Releases with the same headers share one adapter.
  while IFS= read -r folder; do
    env --chdir="$root" -u UNFRAG_LIBRARY python3 -B -m unfrag compile --torch "$folder" || return
  done <<<"$folders"

  # auditwheel must find unfrag's library from the adapters. It brings in Abseil itself, under names
  # that no other package's Abseil can take.
  "$downloads/wheel-tools/bin/patchelf" --set-rpath "\$ORIGIN/../../lib" \
    "$root"/unfrag/torch/compiled/*.so || return
  rm -f "$root"/unfrag/lib/libabsl*
  quietly wheel_tool wheel pack --dest-dir "$work" "$root" || return
  quietly wheel_tool auditwheel repair --exclude 'libc10*' --exclude 'libtorch*' \
    --wheel-dir "$work/audited" "$work"/*.whl || return
  mkdir -p "$1"
  cp "$work"/audited/*.whl "$1" && echo "Made $1/$(ls "$work/audited")"
)
