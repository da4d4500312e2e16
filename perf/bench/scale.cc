// How the cost of a hit, of a remap and of bookkeeping grows with the number of live blocks.

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

#include "perf/bench/bench.h"
#include "perf/bench/script.h"

namespace unfrag::tool {
namespace {

constexpr size_t kFewBlocks = 1'000;
constexpr size_t kManyBlocks = 100'000;

// An allocator that holds many blocks, with a gap after every fourth on average.
class Crowd {
 public:
  // `now_and_then` is called `times` times, evenly spread among the allocations.
  Crowd(const Gpu& gpu, size_t blocks, uint64_t least_bytes, uint64_t most_bytes, size_t times = 0,
        const std::function<void*(Allocator&)>& now_and_then = nullptr)
      : streams_(MakeStreams(gpu, 1)), unfrag_(gpu, streams_) {
    std::mt19937_64 random;
    std::vector<void*> gaps;
    for (size_t kept = 0, called = 0; kept < blocks;) {
      void* block = TimeAllocation(DrawSize(random, least_bytes, most_bytes));
      if (random() % 5 == 0) {
        gaps.push_back(block);
      } else {
        ++kept;
      }
      for (; called < kept * times / blocks; ++called) gaps.push_back(now_and_then(allocator()));
    }
    for (void* block : gaps) Require(allocator().Free(block));
  }

  Allocator& allocator() { return unfrag_.allocator(); }
  Player Play(const Script& script) { return {script, unfrag_, streams_}; }
  // The longest hit on the way up, when tables grow.
  double worst_filling_hit() { return filling_hits_.Most(); }

 private:
  void* TimeAllocation(uint64_t bytes) {
    const uint64_t misses = allocator().GetStats().misses;
    const int64_t start = ThreadNow();
    void* block = Require(allocator().Allocate(bytes));
    const int64_t time = ThreadNow() - start;
    if (allocator().GetStats().misses == misses) filling_hits_.Add(static_cast<double>(time));
    return block;
  }

  std::vector<Gpu::Owned<CUstream_st>> streams_;
  UnfragPeer unfrag_;
  Samples filling_hits_;
};

// Times each free and allocation of a round by itself, with one reading of the clock.
Samples TimeEachPair(Player& player, const Script& script, int64_t (*now)()) {
  Samples times;
  for (size_t i = 0; i < script.round.size(); i += 2) {
    const int64_t start = now();
    player.Play(absl::MakeSpan(script.round).subspan(i, 2));
    times.Add(static_cast<double>(now() - start));
  }
  return times;
}

void TimeHitsInCrowds(const Bench& bench, benchmark::State& state) {
  struct Churn {
    std::string name;
    Crowd crowd;
    Player player;
    Samples means;

    Churn(const char* name, const Gpu& gpu, size_t blocks, const Script& script)
        : name(name), crowd(gpu, blocks, 512, 2 * kMiB), player(crowd.Play(script)) {
      player.WarmUp();
    }
  };
  const Script script = MakeMixedChurn();
  Churn few("few", bench.gpu, kFewBlocks, script);
  Churn many("many", bench.gpu, kManyBlocks, script);
  while (state.KeepRunning()) {
    few.means.Add(few.player.TimeRound());
    const double time = many.player.TimeRound();
    many.means.Add(time);
    state.SetIterationTime(time * 1e-9);
  }
  state.counters["slowdown"] = many.means.Median() / few.means.Median();
  for (Churn* churn : {&few, &many}) {
    Samples pairs = TimeEachPair(churn->player, script, WallNow);
    state.counters[churn->name + "_ns"] = churn->means.Median();
    state.counters[churn->name + "_p50_ns"] = pairs.Median();
    state.counters[churn->name + "_p99_ns"] = pairs.Quantile(0.99);
    state.counters[churn->name + "_worst_ns"] =
        TimeEachPair(churn->player, script, ThreadNow).Most();
    state.counters[churn->name + "_worst_filling_ns"] = churn->crowd.worst_filling_hit();
  }
}

// The time from a request that needs a remap to its first mapping call.
double TimePlanning(const Simulator& simulator, Allocator& allocator, uint64_t bytes) {
  const uint64_t remapped = allocator.GetStats().remapped_bytes;
  int64_t first_map = 0;
  simulator.set_hook(
      [](const char* function, void* user) {
        int64_t& time = *static_cast<int64_t*>(user);
        if (time == 0 && std::strcmp(function, "cuMemMap") == 0) time = ThreadNow();
      },
      &first_map);
  const int64_t start = ThreadNow();
  const absl::Status status = allocator.Allocate(bytes).status();
  simulator.set_hook(nullptr, nullptr);
  Require(status);
  if (first_map == 0 || allocator.GetStats().remapped_bytes == remapped) {
    Fail(absl::InternalError("a request that should need a remap did not"));
  }
  return static_cast<double>(first_map - start);
}

constexpr int kRemaps = 51;

// Every block is in the arena that is remapped. Both crowds have the same number of gaps with whole
// chunks in them, none large enough for the request, and no room to grow.
void TimePlanningInCrowds(const Bench& bench, benchmark::State& state) {
  constexpr uint64_t kGapBytes = 48 * kMiB;
  constexpr uint64_t kRequestBytes = 96 * kMiB;
  constexpr size_t kGaps = size_t{4} * kRemaps;
  const auto make_gap = [](Allocator& allocator) { return Require(allocator.Allocate(kGapBytes)); };
  Crowd few(bench.gpu, kFewBlocks, kMiB + 1, 2 * kMiB, kGaps, make_gap);
  Crowd many(bench.gpu, kManyBlocks, kMiB + 1, 2 * kMiB, kGaps, make_gap);
  for (Allocator* allocator : {&few.allocator(), &many.allocator()}) {
    Require(allocator->SetBudget(allocator->GetStats().physical_bytes));
  }
  Samples few_times;
  Samples many_times;
  while (state.KeepRunning()) {
    few_times.Add(TimePlanning(*bench.gpu.simulator(), few.allocator(), kRequestBytes));
    const double time = TimePlanning(*bench.gpu.simulator(), many.allocator(), kRequestBytes);
    many_times.Add(time);
    state.SetIterationTime(time * 1e-9);
  }
  state.counters["slowdown"] = many_times.Median() / few_times.Median();
  state.counters["few_p50_ns"] = few_times.Median();
  state.counters["few_worst_ns"] = few_times.Most();
  state.counters["many_p50_ns"] = many_times.Median();
  state.counters["many_worst_ns"] = many_times.Most();
}

// The hits that are held up while another thread takes a snapshot. Their median is the length of a
// batch; their worst, by the wall clock, would only show the scheduler.
void TimeHitsBesideSnapshots(const Bench& bench, benchmark::State& state) {
  constexpr int64_t kHeldUpNanoseconds = 2'000;
  const auto median_pause = [](Allocator& allocator) {
    Require(allocator.Free(Require(allocator.Allocate(kKiB))));
    std::atomic<bool> taken = false;
    const std::jthread reporter([&] {
      Require(allocator.TakeSnapshot());
      taken = true;
    });
    Samples pauses;
    pauses.Add(kHeldUpNanoseconds);
    while (!taken) {
      const int64_t start = WallNow();
      Require(allocator.Free(Require(allocator.Allocate(kKiB))));
      const int64_t time = WallNow() - start;
      if (time > kHeldUpNanoseconds) pauses.Add(static_cast<double>(time));
    }
    return pauses.Median();
  };
  Crowd few(bench.gpu, kFewBlocks, 512, 2 * kMiB);
  Crowd many(bench.gpu, kManyBlocks, 512, 2 * kMiB);
  CompareSizes(
      state, [&] { return median_pause(few.allocator()); },
      [&] { return median_pause(many.allocator()); });
}

double HeapBytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

// The blocks are tiny, so that the driver's own records of a few chunks add next to nothing. Tables
// double, so the worst figure is sought over one doubling.
void WeighBookkeeping(const Bench& bench, benchmark::State& state) {
  while (state.KeepRunning()) {
    const auto streams = MakeStreams(bench.gpu, 1);
    UnfragPeer unfrag(bench.gpu, streams);
    const double empty = HeapBytes();
    double worst = 0;
    for (size_t blocks = 1; blocks <= 2 * kManyBlocks; ++blocks) {
      Require(unfrag.allocator().Allocate(512));
      if (blocks < kManyBlocks || blocks % 500 != 0) continue;
      const double each = (HeapBytes() - empty) / static_cast<double>(blocks);
      if (blocks == kManyBlocks) state.counters["bytes_per_block"] = each;
      worst = std::max(worst, each);
    }
    state.counters["worst_bytes_per_block"] = worst;
  }
}

}  // namespace

void AddScaleBenchmarks(const Bench& bench) {
  bench.Add("scale/hit", 40 * kGiB, bench.rounds,
            [&](auto& state) { TimeHitsInCrowds(bench, state); });
  bench.Add("scale/snapshot", 40 * kGiB, bench.rounds,
            [&](auto& state) { TimeHitsBesideSnapshots(bench, state); });
  if (bench.gpu.simulator() != nullptr) {
    bench.Add("scale/remap_planning", 250 * kGiB, kRemaps,
              [&](auto& state) { TimePlanningInCrowds(bench, state); });
  }
  bench.Add("scale/bookkeeping", kGiB, 1, [&](auto& state) { WeighBookkeeping(bench, state); });
}

}  // namespace unfrag::tool
