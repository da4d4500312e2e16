# shellcheck shell=bash disable=SC2154
# What the bundle holds and what it runs, the most valuable first.
# Read by `make` and by `run`.
#
#   built PATH...                 files from the build folder, with the libraries that they need
#   built_if_present PATH...      the same, for files that not every build makes
#   source_file PATH...           files or folders from the checkout
#   check NAME SECONDS COMMAND... runs in the bundle's folder; status 77 means that it was skipped
#
# $device is "sim" or a GPU's number. For a GPU, UNFRAG_TEST_DEVICE is set to it too.
# $results starts the name of each file of results. $commit names this version of unfrag.
# $parts lists the parts that the user asked for, if any.

built bin/unfrag lib/libunfrag_sim.so
check doctor 60 bin/unfrag doctor --device "$device"

built bin/gpu_test
check kernel 60 bin/gpu_test --gtest_brief=1 --gtest_filter='Kernel.*'

built_if_present lib/libunfrag_sim_{runtime,libcuda,nvml}.so
source_file perf/bundle/with_pytorch perf/{figures,training} tests/python/torch
# All trials would take 15 minutes on a GPU. The simulator's times mean nothing, so a few steps of
# small models do there.
[[ ${parts[*]} == training ]] && minutes=7 || minutes=5
[[ $device == sim ]] && extent=(--steps 2 --size 4) || extent=()
check training $((60 * minutes + 80)) perf/bundle/with_pytorch python -m perf.training \
  --minutes "$minutes" "${extent[@]}" --commit "$commit" --json "$results-training.json"
check smoke 150 perf/bundle/with_pytorch run -vv -rs test_smoke.py
source_file perf/sharing
check sharing 60 perf/bundle/with_pytorch python -m perf.sharing --rounds 3

built bin/allocator_test bin/buffers_test
check allocator 90 bin/allocator_test --gtest_brief=1
check buffers 60 bin/buffers_test --gtest_brief=1

check stress 90 bin/unfrag stress --device "$device" --steps 10

source_file perf/traces/llama-serve-overlap.csv.gz
check replay 90 bin/unfrag replay perf/traces/llama-serve-overlap.csv.gz --device "$device" \
  --capacity 7GiB --verify

built bin/unfrag_bench
check benchmarks 90 bin/unfrag_bench --alone --device "$device" --rounds 3 perf/traces

# Last, because it may need all the time that is left.
source_file README.md docs
check pytorch 400 perf/bundle/with_pytorch run -vv --ignore test_smoke.py
