// Placement over hundreds of steps and several seeds, with default options unless one is named.

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "lib/tool/replay/run.h"
#include "lib/tool/workloads/workloads.h"

namespace unfrag::tool {
namespace {

constexpr uint64_t kSeeds = 3;

// A recording's first two steps, then `count` drawn from the rest, less the blocks that outlive
// them.
Trace Lengthened(const std::string& name, uint64_t seed, int count) {
  const Trace recorded = ReadRecording(UNFRAG_TRACES "/" + name + ".csv.gz").value().trace;
  std::vector<std::vector<Trace::Row>> steps(1);
  std::vector<std::pair<size_t, size_t>> lifetimes(recorded.blocks.size());
  for (const Trace::Row& row : recorded.rows) {
    if (row.op == Trace::Op::kAlloc) lifetimes[row.block].first = steps.size();
    if (row.op == Trace::Op::kFree) lifetimes[row.block].second = steps.size();
    row.op == Trace::Op::kStep ? void(steps.emplace_back()) : steps.back().push_back(row);
  }
  TraceBuilder builder;
  for (const uint64_t stream : recorded.streams) builder.Stream(stream).IgnoreError();
  std::vector<uint32_t> blocks(recorded.blocks.size());
  std::mt19937 random(seed);
  for (int step = 0; step < count + 2; ++step) {
    for (const Trace::Row& row : steps[step < 2 ? step : 2 + random() % (steps.size() - 2)]) {
      if (step >= 2 && lifetimes[row.block].first != lifetimes[row.block].second) continue;
      if (row.op == Trace::Op::kAlloc) {
        const Trace::Block& block = recorded.blocks[row.block];
        blocks[row.block] = builder.Alloc({.bytes = block.bytes, .stream = block.stream});
      }
      if (row.op == Trace::Op::kUse) builder.Use(blocks[row.block], row.stream);
      if (row.op == Trace::Op::kFree) builder.Free(blocks[row.block]);
    }
    builder.Step();
  }
  return std::move(builder).Finish();
}

class LongJobsTest : public testing::Test {
 protected:
  // On a device of that many times the peak live bytes, with the host a step ahead.
  RunResult Replay(const Trace& trace, double capacity, const char* options = "") {
    const auto bytes = static_cast<uint64_t>(capacity * static_cast<double>(trace.peak_live_bytes));
    return RunUnfrag(*gpu_, trace,
                     {.capacity_bytes = bytes, .allocator = ParseOptions(options).value()})
        .value();
  }

  // The worst on three real cards.
  double HeldWithRoom(const Trace& trace) {
    uint64_t held = 0;
    for (const uint64_t gibibytes : {48, 80, 141}) {
      const RunResult result = RunUnfrag(*gpu_, trace, {.capacity_bytes = gibibytes << 30}).value();
      EXPECT_FALSE(result.failure);
      EXPECT_EQ(result.stats.stream_waits + result.stats.host_waits, 0U);
      held = std::max(held, result.stats.peak_physical_bytes);
    }
    return static_cast<double>(held) / static_cast<double>(trace.peak_live_bytes);
  }

  const std::unique_ptr<Gpu> gpu_ = Gpu::Open("sim").value();
};

TEST_F(LongJobsTest, TheyFinishWithLittleToSpareAndOnLargerDevicesToo) {
  const std::pair<const char*, double> jobs[] = {{"prefetch", 1.002},
                                                 {"pipeline", 1.005},
                                                 {"hooks", 1.02},
                                                 {"eviction", 1.08},
                                                 {"kv-cache", 1.12}};
  for (const auto& [name, least] : jobs) {
    for (uint64_t seed = 1; seed <= kSeeds; ++seed) {
      const Trace trace = MakeWorkload(name, seed, 100).value();
      for (const double more : {0.0, 0.01})
        EXPECT_FALSE(Replay(trace, least + more).failure) << name << " " << seed << " " << more;
      EXPECT_FALSE(Replay(trace, least + 0.003, "slack=1%").failure) << name << " " << seed;
    }
  }
}

// Devices as large as these have larger chunks by default.
TEST_F(LongJobsTest, LittleSlackDoesNotCostALargeJobItsDevice) {
  for (uint64_t seed = 1; seed <= kSeeds; ++seed) {
    const Trace trace = Lengthened("llama-fsdp2", seed, 50);
    for (const char* options : {"", "slack=1%"})
      EXPECT_FALSE(Replay(trace, 1.008, options).failure) << seed << " " << options;
  }
}

TEST_F(LongJobsTest, WithRoomSideStreamsNeitherWaitNorRatchetTheFootprint) {
  for (uint64_t seed = 1; seed <= kSeeds; ++seed) {
    EXPECT_LE(HeldWithRoom(MakeWorkload("prefetch", seed, 100).value()), 1.03) << seed;
    EXPECT_LE(HeldWithRoom(MakeWorkload("pipeline", seed, 100).value()), 1.05) << seed;
  }
}

TEST_F(LongJobsTest, StreamsThatTakeTurnsShareTheirMemory) {
  EXPECT_LE(HeldWithRoom(ReadRecording(UNFRAG_TRACES "/llama-serve-8streams.csv.gz").value().trace),
            1.1);
  for (uint64_t seed = 1; seed <= kSeeds; ++seed)
    EXPECT_LE(HeldWithRoom(Lengthened("llama-serve-8streams", seed, 100)), 1.1) << seed;
}

TEST_F(LongJobsTest, ShardedTrainingFinishesNearTheLimit) {
  for (uint64_t seed = 1; seed <= 4; ++seed)
    EXPECT_FALSE(Replay(Lengthened("llama-fsdp1", seed, 150), 1.015).failure) << seed;
}

}  // namespace
}  // namespace unfrag::tool
