#!/usr/bin/env bash
# Gets unfrag the ways that users do, then builds and runs the README's example and a C one outside
# the checkout: consume.sh CASE BUILD_FOLDER
set -euo pipefail

build=$2
checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

cp -r "$checkout/tests/packaging/consumer" "$checkout/docs/examples/hello.c" .
mv hello.c consumer
awk '/^```/ && inside { exit } inside; /^```cpp/ { inside = 1 }' "$checkout/README.md" \
  >consumer/readme.cc

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# consume FOLDER MAIN [CMAKE ARGUMENT...]
consume() {
  cmake -S consumer -B "$1" -DMAIN="$2" "${@:3}"
  cmake --build "$1"
  "$1/main"
}

expect_clear_error_without_driver() {
  local status=0
  UNFRAG_DRIVER=$scratch/no-such-driver.so "$1" 2>error.txt || status=$?
  cat error.txt
  ((status == 1)) || fail "$1 ended with status $status without a driver"
  grep -q no-such-driver.so error.txt || fail "$1 did not name the missing driver"
  ! readelf -d "$1" | grep 'NEEDED.*libcuda' || fail "$1 cannot start without CUDA"
}

consume_prefix() {
  local prefix=$1
  ! grep -rIlF -e "$checkout" -e "$build" "$prefix" || fail "installed files name the checkout"
  UNFRAG_DRIVER=$(find "$prefix" -name libunfrag_sim.so | grep .)
  export UNFRAG_DRIVER
  consume cxx readme.cc -DROUTE=find_package -DCMAKE_PREFIX_PATH="$prefix"
  consume c hello.c -DROUTE=find_package -DCMAKE_PREFIX_PATH="$prefix"
  c/main_shared
  for program in cxx/main c/main c/main_shared; do expect_clear_error_without_driver $program; done
  env -u UNFRAG_DRIVER "$prefix/bin/unfrag" stress --device sim --steps 2
}

consume_source() {
  consume project readme.cc -DROUTE="$1" -DSOURCE="$2" -DCMAKE_UNITY_BUILD=ON \
    -DUNFRAG_CUDA_INCLUDE_DIR="$CUDA_INCLUDE"
  for part in tests perf lib/sim; do
    [[ ! -e project/_deps/unfrag-build/$part ]] || fail "$1 configured $part"
  done
  [[ -f project/_deps/unfrag-build/lib/libunfrag.a ]] || fail "$1 made no libunfrag.a"
}

expect_configure_error() {
  ! cmake -S "$checkout" -B "$1" "${@:3}" >log.txt 2>&1 || fail "configured without $1"
  grep -F "$2" log.txt || fail "no advice on $1: $(cat log.txt)"
}

case $1 in
  moved_prefix)
    cmake --install "$build" --prefix first
    mv first "moved prefix"
    consume_prefix "$scratch/moved prefix"
    ;;
  archive)
    cpack --config "$build/CPackConfig.cmake" -B "$scratch/packed"
    tar -xzf packed/unfrag-*.tar.gz
    consume_prefix "$scratch"/unfrag-*
    ;;
  from_source)
    # A repository of the working tree as it is, committed or not.
    git init --quiet --initial-branch=main origin
    cp -r "$checkout"/{CMakeLists.txt,include,lib,perf,tests} origin
    git -C origin add .
    git -C origin -c user.name=test -c user.email=test@example.invalid commit --quiet -m Snapshot
    export CCACHE_BASEDIR=$scratch
    consume_source FetchContent "file://$scratch/origin"
    # The same paths again, so that a compiler cache can serve the second build.
    rm -r project/{CMakeCache.txt,main,_deps/unfrag-build}
    consume_source add_subdirectory "$scratch/project/_deps/unfrag-src"
    ;;
  missing_dependencies)
    expect_configure_error abseil "apt-get install libabsl-dev" -DCMAKE_DISABLE_FIND_PACKAGE_absl=ON
    mkdir old-cuda
    echo '#define CUDA_VERSION 11080' >old-cuda/cuda.h
    expect_configure_error cuda "pip install --target" -DUNFRAG_CUDA_INCLUDE_DIR="$scratch/old-cuda"
    ;;
  *) fail "unknown case $1" ;;
esac
