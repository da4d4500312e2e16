// A step that repeats stops costing memory calls if the slack allows, and otherwise costs no more
// as time goes on.

#include <algorithm>
#include <array>
#include <optional>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/support/device_fixture.h"

namespace unfrag::test {
namespace {

constexpr size_t kSlots = 48;
constexpr double kNearlyFull = 1.12;

enum class Timing { kAtOnce, kAtStepEnd, kAtRandom };

struct Job {
  size_t streams = 3;
  double capacity_over_peak = kNearlyFull;
  const char* options = "";
  const char* machine = "";  // Settings of the simulator.
  Timing timing = Timing::kAtStepEnd;
  size_t weights = 0;  // Blocks that are never freed.
  size_t carried = 0;  // Of the slots, those whose last block lives on into the next step.
};

// A step of 300 random blocks, half of them small and the others up to 200 MiB, in slots that each
// hold one at a time.
struct Script {
  struct Row {
    size_t slot;
    uint64_t bytes;
    size_t stream;
  };

  Script(const Job& job, unsigned seed) : weights(job.weights), rows(300) {
    std::mt19937 random(seed);
    const auto size = [&] { return 1 + random() % (random() % 2 == 0 ? kMiB : 200 * kMiB); };
    for (Row& row : rows) row = {random() % kSlots, size(), random() % job.streams};
    uint64_t live = 0;
    for (uint64_t& bytes : weights) live += bytes = size();
    std::array<uint64_t, kSlots> sizes{};
    for (int step = 0; step < 2; ++step) {
      for (const Row& row : rows) {
        live += row.bytes - std::exchange(sizes[row.slot], row.bytes);
        peak_live_bytes = std::max(peak_live_bytes, live);
      }
      for (size_t slot = job.carried; slot < kSlots; ++slot) live -= std::exchange(sizes[slot], 0);
    }
  }

  std::vector<uint64_t> weights;
  std::vector<Row> rows;
  uint64_t peak_live_bytes = 0;
};

class SteadyStateTest : public DeviceTest {
 protected:
  static constexpr unsigned kSeeds = 4;

  void Begin(const Job& job, unsigned seed) {
    job_ = job;
    script_ = Script(job, seed);
    blocks_ = {};
    if (job.timing == Timing::kAtOnce) Must(Sim().Configure("lag=none"));
    if (*job.machine != '\0') Must(Sim().Configure(job.machine));
    const double capacity = job.capacity_over_peak * static_cast<double>(script_.peak_live_bytes);
    Start(static_cast<uint64_t>(capacity), job.options);
    job_streams_.resize(job.streams);
    for (Stream& stream : job_streams_) stream = NewAttachedStream();
    for (const uint64_t bytes : script_.weights) Write(bytes, job_streams_[0]);
  }

  // Returns its memory calls. Every chunk that is created is mapped too.
  uint64_t Step() {
    const DriverCounts before = stats().driver;
    for (const auto& [slot, bytes, stream] : script_.rows) {
      Must(allocator().Free(blocks_[slot]));
      blocks_[slot] = Write(bytes, job_streams_[stream]);
      if (job_.timing == Timing::kAtRandom) Sim().advance_any(random_(), random_() % 3);
    }
    for (size_t slot = job_.carried; slot < kSlots; ++slot) {
      Must(allocator().Free(std::exchange(blocks_[slot], nullptr)));
    }
    Finish();
    const DriverCounts after = stats().driver;
    return after.map - before.map + after.unmap - before.unmap + after.release - before.release;
  }

  void StepUntilQuiet(size_t most_steps = 20) {
    constexpr size_t kQuietSteps = 20;
    std::vector<uint64_t> calls;
    size_t quiet = 0;
    while (quiet < kQuietSteps && calls.size() - quiet <= most_steps) {
      calls.push_back(Step());
      quiet = calls.back() == 0 ? quiet + 1 : 0;
    }
    EXPECT_EQ(quiet, kQuietSteps) << "memory calls by step: " << absl::StrJoin(calls, " ");
  }

  void ExpectToSettle(const Job& job, size_t most_steps = 20) {
    for (unsigned seed = 0; seed < kSeeds; ++seed) {
      SCOPED_TRACE(absl::StrCat("seed ", seed));
      Begin(job, seed);
      StepUntilQuiet(most_steps);
      StartOver();
    }
  }

  // The first step maps every chunk once.
  void ExpectABoundedCost(const Job& job) {
    constexpr uint64_t kSteps = 20;
    for (unsigned seed = 0; seed < kSeeds; ++seed) {
      Begin(job, seed);
      const uint64_t first = Step();
      for (uint64_t step = 0; step < kSteps; ++step) Step();
      uint64_t later = 0;
      for (uint64_t step = 0; step < kSteps; ++step) later += Step();
      EXPECT_LT(later / kSteps, first) << "seed " << seed;
      StartOver();
    }
  }

  Script script_{Job(), 0};

 private:
  // The simulator reports any two writes to the same bytes that nothing orders.
  void* Write(uint64_t bytes, Stream stream) {
    void* block = Must(allocator().Allocate(bytes, stream));
    if (const tool::Simulator* simulator = TestGpu().simulator()) {
      simulator->launch(stream, AddressOf(block), bytes, UNFRAG_SIM_WRITE);
    }
    return block;
  }

  Job job_;
  std::vector<Stream> job_streams_;
  std::array<void*, kSlots> blocks_{};
  std::mt19937 random_;
};

TEST_F(SteadyStateTest, WithRoomAndSlack) {
  for (const Timing timing : {Timing::kAtStepEnd, Timing::kAtOnce}) {
    ExpectToSettle(
        {.streams = 1, .capacity_over_peak = 3, .options = "slack=100%", .timing = timing});
  }
}

TEST_F(SteadyStateTest, WithRoomAndTheDefaultSlack) {
  for (const size_t streams : {1, 3})
    ExpectABoundedCost({.streams = streams, .capacity_over_peak = 3});
}

TEST_F(SteadyStateTest, OnANearlyFullDevice) {
  for (const size_t streams : {1, 3}) ExpectABoundedCost({.streams = streams});
}

TEST_F(SteadyStateTest, OnANearlyFullDeviceWheneverWorkEnds) {
  for (const Timing timing : {Timing::kAtOnce, Timing::kAtRandom})
    ExpectABoundedCost({.timing = timing});
}

TEST_F(SteadyStateTest, OnANearlyFullDeviceUnderEachStreamRule) {
  for (const char* options : {"reuse=declared_streams", "reuse=same_stream", "stream_waits=off"}) {
    SCOPED_TRACE(options);
    ExpectABoundedCost({.options = options});
  }
}

TEST_F(SteadyStateTest, WithWeightsAndAFewBlocksThatOutliveTheStep) {
  ExpectABoundedCost({.weights = 20, .carried = 2});
}

TEST_F(SteadyStateTest, WithLittleSlackItHoldsLittleMore) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    Begin({.streams = 1, .capacity_over_peak = 3, .options = "slack=1%"}, seed);
    for (int step = 0; step < 40; ++step) Step();
    EXPECT_LE(stats().peak_physical_bytes, script_.peak_live_bytes * 109 / 100) << "seed " << seed;
    StartOver();
  }
}

TEST_F(SteadyStateTest, AStepThatCarriesAllItsBlocksSettlesGivenSlack) {
  ExpectToSettle(
      {.streams = 1, .capacity_over_peak = 3, .options = "slack=100%", .carried = kSlots},
      /*most_steps=*/60);
}

TEST_F(SteadyStateTest, HoweverLongItRemapsTheFootprintStaysWithinTheSlack) {
  Begin({.streams = 1, .capacity_over_peak = 3, .options = "slack=10%", .carried = kSlots},
        /*seed=*/0);
  for (int step = 0; step < 100; ++step) Step();
  EXPECT_LE(stats().peak_physical_bytes, script_.peak_live_bytes * 112 / 100);
}

TEST_F(SteadyStateTest, AStepThatNeverSettlesStillFitsAndItsMappingsAreBounded) {
  Begin({.carried = kSlots}, /*seed=*/1);
  for (int step = 0; step < 100; ++step) {
    Step();
    ASSERT_LE(stats().stale_mappings * 2 * kMiB, 4 * Physical());
  }
}

TEST_F(SteadyStateTest, AStepThatNeverSettlesFinishesWithLittleToSpare) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    Begin({.capacity_over_peak = 1.09, .timing = Timing::kAtOnce, .carried = kSlots}, seed);
    for (int step = 0; step < 40; ++step) Step();
    EXPECT_EQ(stats().failures, 0U);
    StartOver();
  }
}

TEST_F(SteadyStateTest, ItMakesNoStreamWaitWhileThePolicyWouldGrow) {
  Begin({.capacity_over_peak = 5, .options = "wait_slack=300%", .timing = Timing::kAtRandom}, 0);
  for (int step = 0; step < 40; ++step) Step();
  EXPECT_EQ(stats().stream_waits + stats().host_waits, 0U);
}

TEST_F(SteadyStateTest, ADeviceThatWasFullOnceIsNoReasonToWait) {
  Sim();  // The first wait needs work that has not ended.
  for (const char* options : {"wait_slack=300%", "wait_slack=300%,stream_waits=off"}) {
    Begin({.capacity_over_peak = 5, .options = options, .timing = Timing::kAtRandom}, 0);
    const auto waits = [&] { return stats().stream_waits + stats().host_waits; };
    Must(allocator().SetBudget(kGiB));
    for (int i = 0; i < 2; ++i) Drop(Keep(kGiB, NewAttachedStream()));
    const uint64_t when_full = waits();
    ASSERT_GT(when_full, 0U);
    Must(allocator().SetBudget(kUnlimited));
    for (int step = 0; step < 40; ++step) Step();
    EXPECT_EQ(waits(), when_full) << options;
    StartOver();
  }
}

TEST_F(SteadyStateTest, ALoopThatRunsAheadOfASecondStreamStaysOnTheQuickPath) {
  Start(4 * kGiB);
  Stream own = NewAttachedStream();
  Stream other = NewAttachedStream();
  Keep(kGiB, own);
  const auto round = [&] {
    for (int i = 0; i < 100; ++i) {
      void* block = Must(allocator().Allocate(kMiB, own));
      Must(allocator().RecordUse(block, other));
      Sim().launch(other, 0, 0, 0);
      Must(allocator().Free(block));
    }
    Finish();
  };
  for (int i = 0; i < 4; ++i) round();
  Sim().reset_counters();
  round();
  EXPECT_LT(Count("calls"), 100U);
}

// Its live bytes have no baseline, and best fit remaps a little in some of its rounds.
TEST_F(SteadyStateTest, ALongChurnThatSeldomRemapsStaysOnTheQuickPath) {
  constexpr size_t kLive = 256;
  constexpr size_t kRounds = 60;
  constexpr size_t kPairs = 4096;
  Start(8 * kGiB);
  Stream stream = NewAttachedStream();
  std::array<void*, kLive> blocks{};
  for (size_t round = 0; round < kRounds; ++round) {
    std::mt19937 random;
    for (size_t i = 0; i < kPairs; ++i) {
      void*& block = blocks[random() % kLive];
      const uint64_t most = 64 * kMiB >> (random() % 16);
      Must(allocator().Free(block));
      block = Must(allocator().Allocate(1 + random() % most, stream));
    }
  }
  EXPECT_LT(stats().misses, kRounds * kPairs / 200);
}

TEST_F(SteadyStateTest, OldMappingsGiveWayToABlockThatNeedsTheirAddresses) {
  Begin({.machine = "address_space=9GiB", .weights = 4}, /*seed=*/0);
  for (int round = 0; round < 2; ++round) {
    for (int step = 0; step < 20; ++step) Step();
    Drop(Keep(Must(allocator().LargestAllocation())));
  }
}

TEST_F(SteadyStateTest, ChunksThatMoveToAndFroFindTheirOldMappings) {
  Start(2 * kGiB, "slack=0");
  Stream stream = NewAttachedStream();
  for (int step = 1; step <= 40; ++step) {
    std::array<void*, 32> blocks{};
    for (void*& block : blocks) block = Must(allocator().Allocate(32 * kMiB, stream));
    for (size_t i = 0; i < blocks.size(); i += 2) Must(allocator().Free(blocks[i]));
    void* large = Must(allocator().Allocate(512 * kMiB, stream));
    for (size_t i = 1; i < blocks.size(); i += 2) Must(allocator().Free(blocks[i]));
    Must(allocator().Free(large));
    if (step % 4 == 0) Finish();
  }
  const uint64_t mapped_again = stats().driver.map - stats().driver.create;
  EXPECT_LT(mapped_again * 2 * kMiB, stats().remapped_bytes * 2 / 3);
}

TEST_F(SteadyStateTest, ATrimGivesEverythingBack) {
  Begin({}, /*seed=*/0);
  for (int step = 0; step < 20; ++step) Step();
  Must(allocator().Trim());
  EXPECT_EQ(Physical() + stats().stale_mappings + stats().address_bytes, 0U);
}

}  // namespace
}  // namespace unfrag::test
