# shellcheck shell=bash disable=SC2154
# The stages of `./run test --all` and `./run lint`. Sourced by ./run after wheel.sh.
#
# A stage is a function stage_NAME, which stops at its first error. What it must install or download
# goes in needs_NAME, which also runs ahead of time, while the main build keeps the cores busy.

# Longest first, so that no core idles at the end.
test_stages=(asan torch_newest torch_oldest tsan tests torch_as_on_a_gpu peers libtorch nvcc python bundle
  image)
lint_stages=(clang_tidy clang_format python_lint shellcheck)

make_scratch() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
}

# --- Tests ---

run_ctest() {
  ctest --test-dir "$1" --parallel "$cores" --output-on-failure --no-tests=error --timeout 600
}

needs_tests() { need_packages chromium:chromium; }
# Unlike in plain `./run test`, a test that lacks something, such as a browser, is a failure.
stage_tests() {
  run_ctest build | tee "$scratch/tests.txt"
  ! grep -A20 'tests did not run' "$scratch/tests.txt"
}

needs_asan() {
  need_packages clang++:clang
  # Only some releases ship the sanitizers' libraries apart.
  clang++ -fsanitize=address -x c++ - -o /dev/null <<<'int main() {}' 2>/dev/null ||
    need_packages libclang-rt-dev
}
needs_tsan() { needs_asan; }

# Builds and runs the folders of tests/ but for the named ones, and those that would only repeat
# the others at a long compile time: sanitize NAME FLAGS [FOLDER...]
sanitize() {
  local build=build-$1 left_out=" ${*:3} bench cuda examples gpu packaging peers support "
  local list folder folders=()
  for list in tests/*/CMakeLists.txt; do
    folder=${list%/*}
    [[ $left_out == *" ${folder#tests/} "* ]] || folders+=("$folder")
  done
  configure "$build" -DCMAKE_BUILD_TYPE=Sanitize -DCMAKE_CXX_COMPILER=clang++ \
    -DCMAKE_CXX_FLAGS="$2 -O1 -gline-tables-only -Werror"
  cmake --build "$build" --target "${folders[@]/%//all}" -- -k 0
  for folder in "${folders[@]}"; do run_ctest "$build/$folder"; done
}

# Every target has -Wthread-safety under Clang, so -Werror makes that analysis part of these two.
# The longer runs to a steady state take the same paths as the short ones.
stage_asan() {
  local ignored=-fsanitize-ignorelist=$PWD/.ci/ubsan_ignorelist.txt
  GTEST_FILTER='-SteadyStateTest.*Never*:*HoweverLong*:*StreamRule:*WithWeights*:*.WithRoom*:*WorkEnds' \
    sanitize asan "-fsanitize=address,undefined -fno-sanitize-recover=all $ignored"
}
# What is left out has one thread.
stage_tsan() {
  GTEST_FILTER='-SteadyStateTest.*:*FaultTest.*' TSAN_OPTIONS=halt_on_error=1 \
    sanitize tsan -fsanitize=thread model
}

# The oldest and the newest supported.
tested_torch() { supported_torch | sed -n '1p;$p'; }

needs_wheel() {
  local versions
  mapfile -t versions < <(tested_torch)
  need_wheel_tools && need_torch_releases "${versions[@]}"
}

# Builds the wheel once for each run, and prints its path.
wheel() (
  local versions
  take_turns "$scratch/wheel"
  mapfile -t versions < <(tested_torch)
  [[ -d $scratch/wheel ]] || make_wheel "$scratch/wheel" "${versions[@]}" >&2 || return
  ls "$scratch"/wheel/*.whl
)

needs_image() { needs_torch_newest; }
stage_image() {
  local python path
  python=$(torch_python newest)
  path=$(wheel)
  "$python" tests/packaging/image.py docs/install.md "$path"
}

needs_python() {
  need_wheel_tools
  need_wheels python-tests pytest 'cupy-cuda13x==14.*'
}
stage_python() {
  # A git URL of the working tree as it is, committed or not.
  git init --quiet "$scratch/origin"
  checkout_files | xargs -0 cp --parents --target-directory "$scratch/origin"
  git -C "$scratch/origin" add .
  git -C "$scratch/origin" -c user.name=test -c user.email=test@example.invalid commit -qm Snapshot
  python3 -m venv --without-pip "$scratch/venv"
  TMPDIR=$scratch CCACHE_BASEDIR=$scratch \
    pip_building --python "$scratch/venv/bin/python" install "git+file://$scratch/origin"
  rm -rf "$scratch/origin"

  (cd "$scratch" && venv/bin/unfrag stress --device sim --steps 2)
  PYTHONPATH=$downloads/python-tests \
    "$scratch/venv/bin/python" -m pytest -q -p no:cacheprovider tests/python/package
}

# Prints the Python of an environment that has that PyTorch.
torch_python() {
  local folder
  need_pip
  python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
  folder=$(tests/python/torch/make_env "$1") && echo "$folder/bin/python"
}
test_torch() {
  UNFRAG_WHEEL=$(wheel)
  UNFRAG_WHEEL=$UNFRAG_WHEEL tests/python/torch/run "$@"
}
needs_torch_oldest() { torch_python 2.11; }
needs_torch_newest() { torch_python newest && needs_wheel; }
stage_torch_oldest() { test_torch 2.11; }
stage_torch_newest() { test_torch newest; }

needs_torch_as_on_a_gpu() { needs_torch_oldest; }
# Those left out compile or start Python anew, and do nothing different on a GPU.
stage_torch_as_on_a_gpu() {
  UNFRAG_TEST_DEVICE=sim-as-gpu test_torch 2.11 -k 'not (eight_ranks or torchrun)'
}

need_rmm() { need_wheels rmm 'librmm-cu13==26.10.*'; }

# Every peer and benchmark runs briefly, and a copy of the pages is rewritten.
stage_peers() {
  mkdir "$scratch/pages"
  cp --parents README.md docs/performance.md "$scratch/pages"
  update_figures "$scratch/pages" 1 "$PWD"/perf/traces/{llama-fsdp1,vit-infer}.csv.gz
  python3 tests/peers/check.py build/peers.json "$scratch/pages/docs/performance.md"
}

needs_nvcc() {
  need_wheels nvcc nvidia-cuda-{nvcc,runtime,crt,cccl}'==13.0.*' 'nvidia-nvvm==13.0.*'
}
stage_nvcc() {
  local cuda=$downloads/nvcc/nvidia/cu13
  # The tests stage installs from build/ too, and both write its manifest; this one has its own.
  for part in runtime development; do
    cmake --install build --prefix "$scratch/prefix" --component $part >/dev/null
  done
  cmake -S docs/examples/cuda -B "$scratch/nvcc" -DCMAKE_PREFIX_PATH="$scratch/prefix" \
    -DCMAKE_CUDA_COMPILER="$cuda/bin/nvcc" -DCMAKE_CUDA_FLAGS="-L$cuda/lib -Werror=all-warnings"
  cmake --build "$scratch/nvcc"
  "$cuda/bin/nvcc" -std=c++17 -Werror=all-warnings -Iinclude \
    -I"$downloads/rmm/librmm/include/rapids" -c docs/examples/cuda/memory_resource.cu -o /dev/null
  checkout_files '*.ptx' | xargs -0 -n1 "$cuda/bin/ptxas" -arch=sm_90 -o /dev/null
}

needs_libtorch() { needs_nvcc && needs_torch_oldest; }
stage_libtorch() {
  local python
  python=$(torch_python 2.11)
  tests/libtorch/run build "${python%/bin/*}"/lib/python*/site-packages/torch \
    "$downloads/nvcc/nvidia/cu13"
}

make_bundle() {
  UNFRAG_WHEEL=$(wheel)
  UNFRAG_WHEEL=$UNFRAG_WHEEL perf/bundle/make build "$1"
}
needs_bundle() { needs_torch_oldest; }
stage_bundle() {
  local python
  python=$(torch_python 2.11)
  make_bundle "$scratch/bundle"
  mv "$scratch/bundle" "$scratch/moved"
  # Two PyTorch tests show that the bundle can run them; other stages run them all.
  PATH=${python%/*}:$PATH PYTEST_ADDOPTS="-k 'levels_peaks_and_resets or dataloader'" \
    "$scratch/moved/run" --device sim --output build/logs/bundle-results.txt
  test "$(grep -cE '\| unfrag +\| finished' build/logs/bundle-results.txt)" -ge 9
  grep -q 'Results of copies in host memory.*: equal' build/logs/bundle-results.txt
  ! grep '^Skipped' build/logs/bundle-results.txt
}

# --- Lint ---

# The project's files that match the given patterns, committed or not, each ended by a null.
checkout_files() {
  git ls-files -z --cached --others --exclude-standard -- "$@" |
    while IFS= read -rd '' file; do [[ ! -e $file ]] || printf '%s\0' "$file"; done
}

needs_clang_format() { need_packages clang-format-14:clang-format-14; }
stage_clang_format() {
  checkout_files '*.h' '*.c' '*.cc' '*.cu' | xargs -0 clang-format-14 --dry-run --Werror
}

# Older versions search the system's headers too, which takes three times as long.
needs_clang_tidy() {
  need_packages clang-tidy-22:clang-tidy-22
  needs_torch_oldest
}
stage_clang_tidy() {
  configure_everything
  checkout_files '*.c' '*.cc' | PYTHONPATH=lib/hosts/python "$(torch_python 2.11)" .ci/tidy.py "$cores"
}

needs_python_lint() { need_wheels python-lint ruff==0.17.8 mypy==2.5.0; }
stage_python_lint() {
  export PYTHONPATH=$downloads/python-lint
  "$PYTHONPATH/bin/ruff" format --diff
  "$PYTHONPATH/bin/ruff" check
  python3 -m mypy
}

needs_shellcheck() { need_packages shellcheck:shellcheck; }
stage_shellcheck() {
  checkout_files | xargs -0 grep -IlZE '^#!/.*\b(ba)?sh$' |
    xargs -0 shellcheck --external-sources --check-sourced
}

# --- Running stages ---

# The main build, with the parts that need downloads switched on.
configure_everything() {
  local python
  need_rmm
  python=$(torch_python 2.11)
  configure build -DCMAKE_BUILD_TYPE=Release -DUNFRAG_RMM_DIR="$downloads/rmm/librmm" \
    -DUNFRAG_TORCH_DIR="$("$python" -c 'import site; print(site.getsitepackages()[0])')/torch"
}

stage_build() {
  build unfrag_products # This much needs no download.
  configure_everything
  cmake --build build
}

needs_of() { if [[ $(type -t "needs_$1") ]]; then "needs_$1"; fi; }

# Prints the whole output if the stage fails, and otherwise the lines that count its tests.
run_stage() {
  local log=build/logs/$1.log start=$SECONDS result=passed
  # Not in a condition, where the shell would go on after errors.
  (
    needs_of "$1"
    "stage_$1"
  ) >"$log" 2>&1 &
  wait $! || result=FAILED
  printf '%-18s %s in %4d s\n' "$1" $result $((SECONDS - start)) >"$scratch/$1.result"
  take_turns "$scratch/output"
  if [[ $result == passed ]]; then grep -E '[0-9]+.* passed' "$log" || true; else cat "$log"; fi
  cat "$scratch/$1.result"
}

# Runs stages, as many at a time as there are cores. Ends the script if any has failed.
run_stages() {
  local stage
  for stage; do
    while (($(jobs -pr | wc -l) >= cores)); do wait -n || true; done
    run_stage "$stage" &
  done
  wait
  for stage; do
    grep -q passed "$scratch/$stage.result" || exit_with_summary 1
  done
}

exit_with_summary() {
  printf '\n%s\n%-18s %14d s\n' "$(cat "$scratch"/*.result)" all $SECONDS
  exit "$1"
}

prepare_stages() {
  local stage
  for stage; do
    if [[ ! $(type -t "stage_$stage") ]]; then
      echo "There is no stage \"$stage\". Choose from: ${test_stages[*]} ${lint_stages[*]}" >&2
      exit 2
    fi
  done
  make_scratch
  mkdir -p build/logs
  echo "Running $*; output goes to build/logs/"
}

test_all() {
  (($#)) || set -- "${test_stages[@]}"
  prepare_stages "$@"
  # A failure here shows when the stage asks again.
  (for stage; do needs_of "$stage" || true; done &>build/logs/downloads.log &)
  run_stages build
  run_stages "$@"
  exit_with_summary 0
}

lint() {
  (($#)) || set -- "${lint_stages[@]}"
  prepare_stages "$@"
  run_stages "$@"
  exit_with_summary 0
}
