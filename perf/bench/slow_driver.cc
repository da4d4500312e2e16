// How long a thread that hits the cache pauses while another is held up in the driver.

#include <algorithm>
#include <atomic>
#include <future>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "perf/bench/bench.h"

namespace unfrag::tool {
namespace {

constexpr int kDriverSleepMicroseconds = 5000;

void TimeHitsBesideMisses(const Gpu& gpu, Peer& peer, CUstream missing_stream,
                          benchmark::State& state) {
  constexpr uint64_t kHitBytes = 4 * kKiB;
  constexpr uint64_t kMissBytes = 80 * kMiB;  // Whole chunks of either allocator.
  const auto allocate = [&](uint64_t bytes, CUstream stream) {
    void* block = peer.Allocate(bytes, stream);
    if (block == nullptr) Fail(absl::ResourceExhaustedError("out of device memory"));
    return block;
  };
  void* const anchor = allocate(kHitBytes, nullptr);  // Keeps the hits' chunk where it is.
  std::vector<void*> grown;

  Require(gpu.simulator()->Configure(absl::StrCat("vmm_sleep_us=", kDriverSleepMicroseconds)));
  Samples misses;
  Samples pauses;
  Samples hit_counts;
  while (state.KeepRunning()) {
    std::atomic<bool> missing = true;
    std::future<int64_t> miss = std::async(std::launch::async, [&] {
      const absl::Cleanup done = [&] { missing = false; };
      Require(gpu.MakeCurrent());
      const int64_t start = WallNow();
      grown.push_back(allocate(kMissBytes, missing_stream));
      return WallNow() - start;
    });
    int64_t longest = 0;
    int hits = 0;
    for (int64_t last = WallNow(); missing; ++hits) {
      peer.Free(allocate(kHitBytes, nullptr), kHitBytes, nullptr);
      const int64_t now = WallNow();
      longest = std::max(longest, now - std::exchange(last, now));
    }
    misses.Add(static_cast<double>(miss.get()));
    hit_counts.Add(hits);
    pauses.Add(static_cast<double>(longest));
    state.SetIterationTime(static_cast<double>(longest) * 1e-9);
  }
  Require(gpu.simulator()->Configure("vmm_sleep_us=0"));

  peer.Free(anchor, kHitBytes, nullptr);
  for (void* block : grown) peer.Free(block, kMissBytes, missing_stream);
  state.counters["miss_ns"] = misses.Median();
  state.counters["hits_per_miss"] = hit_counts.Median();
  state.counters["longest_hit_ns"] = pauses.Median();
}

}  // namespace

void AddSlowDriverBenchmarks(const Bench& bench) {
  const Gpu& gpu = bench.gpu;
  if (gpu.simulator() == nullptr) return;
  bench.Add("slow_driver/unfrag", 0, bench.rounds, [&](auto& state) {
    const auto streams = MakeStreams(gpu, 2);
    UnfragPeer unfrag(gpu, streams);
    TimeHitsBesideMisses(gpu, unfrag, streams[1].get(), state);
  });
  // The default mode calls cudaMalloc, which the simulator does not slow down.
  if (bench.rivals.empty()) return;
  bench.Add("slow_driver/expandable", 0, bench.rounds, [&](auto& state) {
    const auto stream = Require(gpu.CreateStream());
    TimeHitsBesideMisses(gpu, *Require(LoadPeer(gpu, kPytorchExpandable)), stream.get(), state);
  });
}

}  // namespace unfrag::tool
