// Whole jobs at two sizes, one ten times the other.

#include <algorithm>
#include <random>

#include "perf/bench/bench.h"

namespace unfrag::tool {
namespace {

using SizedJob = double (*)(const Gpu& gpu, size_t size);

// Leaves a gap beside every block, then asks for blocks that fit none.
double TimeGaps(const Gpu& gpu, size_t blocks) {
  const auto streams = MakeStreams(gpu, 1);
  UnfragPeer unfrag(gpu, streams);
  std::mt19937_64 random;
  const auto allocate = [&](uint64_t least) {
    return Require(unfrag.allocator().Allocate(least + random() % (20 * kMiB)));
  };
  std::vector<void*> gaps;
  const int64_t start = ThreadNow();
  for (size_t i = 0; i < blocks; ++i) {
    void* block = allocate(40 * kMiB);
    if (i % 2 == 0) gaps.push_back(block);
  }
  for (void* block : gaps) Require(unfrag.allocator().Free(block));
  for (size_t i = 0; i < blocks / 4; ++i) allocate(70 * kMiB);
  return static_cast<double>(ThreadNow() - start);
}

double TimeOneBlockOnEachStream(const Gpu& gpu, size_t count) {
  const auto streams = MakeStreams(gpu, count);
  const int64_t start = ThreadNow();
  UnfragPeer unfrag(gpu, streams);
  for (const auto& stream : streams) Require(unfrag.allocator().Allocate(32 * kMiB, stream.get()));
  return static_cast<double>(ThreadNow() - start);
}

double TimeMissBesidePools(const Gpu& gpu, size_t pools) {
  const auto streams = MakeStreams(gpu, 1);
  UnfragPeer unfrag(gpu, streams);
  Allocator& allocator = unfrag.allocator();
  for (size_t i = 0; i < pools; ++i)
    Require(allocator.Allocate(kKiB, nullptr, {.pool = Require(allocator.CreatePool())}));
  Samples times;
  for (int miss = 0; miss < 51; ++miss) {
    const int64_t start = ThreadNow();
    Require(allocator.Allocate(32 * kMiB));
    times.Add(static_cast<double>(ThreadNow() - start));
  }
  return times.Median();
}

}  // namespace

void AddGrowthBenchmarks(const Bench& bench) {
  const auto add = [&](const char* name, uint64_t needed_bytes, SizedJob job, size_t few) {
    bench.Add(name, needed_bytes, std::min(bench.rounds, 5), [&bench, job, few](auto& state) {
      CompareSizes(
          state, [&] { return job(bench.gpu, few); }, [&] { return job(bench.gpu, 10 * few); });
    });
  };
  add("growth/gaps", 900 * kGiB, TimeGaps, 1500);
  add("growth/streams", 40 * kGiB, TimeOneBlockOnEachStream, 100);
  add("growth/pools", 10 * kGiB, TimeMissBesidePools, 300);
}

}  // namespace unfrag::tool
