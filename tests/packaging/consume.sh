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
  ! nm --dynamic --defined-only "$1/libplugin.so" | grep unfrag || fail "a plugin exports unfrag"
}

# An empty or relative entry would load libraries from the current folder.
expect_safe_search_paths() {
  local binary
  while read -r binary; do
    ! readelf -d "$binary" 2>/dev/null | sed -nE 's/.*\((RUNPATH|RPATH)\).*\[(.*)\]/\2/p' |
      tr : '\n' | grep -qvE '^(/|[$]ORIGIN)' || fail "$binary searches the current folder"
  done < <(find "$@" -type f)
}

consume_with_pkg_config() {
  local name flags version
  export PKG_CONFIG_PATH=$1/pkgconfig
  version=$(pkg-config --modversion unfrag)
  for name in unfrag unfrag_c; do
    eval "flags=($(pkg-config --cflags --libs $name))"  # It escapes the spaces in paths.
    cc consumer/hello.c -o $name "${flags[@]}"
    LD_LIBRARY_PATH=$1 ./$name
  done
  readelf -d unfrag_c | grep -F '[libunfrag_c.so.0]' || fail "the library has no versioned name"
  printf '#include <unfrag/c_api.h>\nUNFRAG_VERSION_MAJOR.UNFRAG_VERSION_MINOR.UNFRAG_VERSION_PATCH\n' |
    cc -E -P -x c - "${flags[0]}" | tr -d ' ' | grep -Fx "$version" || fail "macros are not $version"

  # A program of the first release asks for the library by its plain name.
  cc -shared -fPIC -x c -o libunfrag_c.so - < <(
    nm --dynamic --undefined-only -j unfrag_c | sed -n 's/^unfrag_.*/void &(void) {}/p'
  )
  cc consumer/hello.c -o first_release "${flags[0]}" -L. -lunfrag_c
  LD_LIBRARY_PATH=$1 ./first_release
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
  consume_with_pkg_config "${UNFRAG_DRIVER%/*}"
  expect_safe_search_paths "$prefix" "$build"/{bin,lib}/*unfrag*
  if [[ -e $build/lib/libunfrag_sim_runtime.so ]]; then
    LD_PRELOAD=libunfrag_sim_runtime.so LD_LIBRARY_PATH=${UNFRAG_DRIVER%/*} \
      env -u UNFRAG_DRIVER c/main || fail "the installed runtime does not stand in for CUDA"
  fi
}

consume_source() {
  consume project readme.cc -DROUTE="$1" -DSOURCE="$2" -DCMAKE_UNITY_BUILD=ON \
    -DCMAKE_CXX_FLAGS="-fno-exceptions -fno-rtti" \
    -DUNFRAG_CUDA_INCLUDE_DIR="$CUDA_INCLUDE"
  for part in tests perf lib/sim; do
    [[ ! -e project/_deps/unfrag-build/$part ]] || fail "$1 configured $part"
  done
  [[ -f project/_deps/unfrag-build/lib/core/libunfrag.a ]] || fail "$1 made no libunfrag.a"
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
  abseil)
    cmake --install "$build" --prefix prefix
    mkdir -p newer/absl/base
    echo '#define ABSL_OPTION_INLINE_NAMESPACE_NAME lts_20990101' >newer/absl/base/options.h
    echo '#define ABSL_LTS_RELEASE_VERSION 20990101' >newer/absl/base/config.h
    project=(-S consumer -DROUTE=find_package -DMAIN=hello.c -DCMAKE_PREFIX_PATH="$scratch/prefix")
    for host in -DOWN_ABSEIL="$scratch/newer" -DCMAKE_DISABLE_FIND_PACKAGE_absl=ON; do
      rm -rf host
      ! cmake "${project[@]}" -B host "$host" >log.txt 2>&1 || fail "configured with $host"
      grep -F 'link unfrag::c' log.txt || fail "no advice with $host: $(cat log.txt)"
      cmake "${project[@]}" -B host "$host" -DSHARED_ONLY=ON
      cmake --build host
      host/main_shared
    done
    ;;
  *) fail "unknown case $1" ;;
esac
