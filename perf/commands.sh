# shellcheck shell=bash disable=SC2154
# ./run peers, ./run bench, ./run train and ./run figures. Sourced by ./run after the files of .ci/.

build_with_peers() {
  echo "Building; the first time also fetches PyTorch and RMM, and takes a few minutes." >&2
  configure_everything
  quietly cmake --build build --target "$@"
}

# Runs a built program where ./run was called, so that relative paths mean what the user meant.
run_built() {
  env --chdir="$caller_folder" "$PWD/build/bin/$1" "${@:2}"
}

run_bench() {
  local adapter
  adapter=$(PYTHONPATH=lib/hosts/python UNFRAG_LIBRARY=$PWD/build/lib/libunfrag_c.so \
    "$(torch_python 2.11)" -c 'from unfrag.torch import _build; print(_build.adapter_library())')
  run_built unfrag_bench --adapter "$adapter" "$@"
}

# The comparison on real models: run_training [--device N|sim] [ARGUMENT...]
run_training() {
  local device=sim arguments=()
  if python3 -c 'import ctypes; exit(ctypes.CDLL("libcuda.so.1").cuInit(0))' 2>/dev/null; then
    device=0
  fi
  while (($#)); do
    case $1 in
      --device) device=${2:-} && (($# > 1)) && shift ;;
      --device=*) device=${1#*=} ;;
      *) arguments+=("$1") ;;
    esac
    shift
  done
  if [[ ! $device =~ ^(sim|[0-9]+)$ ]]; then
    echo "train: '$device' is not a device: write sim, or a GPU's number" >&2
    return 2
  fi
  torch_python 2.11 >/dev/null
  quietly build unfrag_c unfrag_sim_runtime
  env --chdir="$caller_folder" UNFRAG_TEST_DEVICE="$device" "$PWD/tests/python/torch/python" 2.11 \
    -m perf.training --json "$PWD/build/training.json" \
    --commit "$(git describe --always --dirty 2>/dev/null || echo unknown)" "${arguments[@]}"
}

# Rewrites the pages of a checkout, or of a copy: update_figures FOLDER ROUNDS TRACE...
update_figures() {
  run_built unfrag_peers --device sim --json "${@:3}" >build/peers.json
  run_bench --device sim --rounds "$2" --benchmark_out="$PWD/build/bench.json" "${@:3}"
  python3 -m perf.figures build/peers.json build/bench.json "$1"
}
