// A replay that passes must mean something: these give it wrong allocators to catch.

#include "lib/tool/replay/replay.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sstream>

#include "lib/tool/replay/fit.h"
#include "lib/tool/replay/run.h"
#include "lib/tool/trace/recording.h"
#include "lib/tool/workloads/workloads.h"

namespace unfrag::tool {
namespace {

using FailureKind = ReplayFailure::Kind;
constexpr uint64_t kMiB = uint64_t{1} << 20;

Trace TraceOfRows(const std::string& rows) {
  std::istringstream file("op,id,bytes,stream\n" + rows);
  return ReadRecording(file, "test").value().trace;
}

// Hands out set offsets of one buffer, with no thought for streams.
class ScriptedSubject : public Subject {
 public:
  ScriptedSubject(char* buffer, std::vector<uint64_t> offsets)
      : buffer_(buffer), offsets_(std::move(offsets)) {}

  absl::StatusOr<void*> Allocate(uint64_t, CUstream) override {
    if (next_ == offsets_.size()) return absl::ResourceExhaustedError("full");
    return buffer_ + offsets_[next_++];
  }
  absl::Status RecordUse(void*, CUstream) override { return absl::OkStatus(); }
  absl::Status Free(void*, uint64_t, CUstream) override { return absl::OkStatus(); }

 private:
  char* buffer_;
  std::vector<uint64_t> offsets_;
  size_t next_ = 0;
};

class ReplayTest : public testing::Test {
 protected:
  ReplayTest() { gpu_->simulator()->reset(); }

  ReplayResult RunScript(const std::string& rows, std::vector<uint64_t> offsets,
                         const ReplayOptions& options = {.verify = true}) {
    gpu_->simulator()->reset();
    const auto allocator = Allocator::Create(gpu_->AllocatorOptions()).value();
    buffer_ = static_cast<char*>(allocator->AllocateSync(64 * kMiB).value());
    ScriptedSubject subject(buffer_, std::move(offsets));
    return Replay(*gpu_, TraceOfRows(rows), subject, options);
  }

  std::unique_ptr<Gpu> gpu_ = Gpu::Open("sim").value();
  char* buffer_ = nullptr;
};

MATCHER_P2(FailsWith, kind, text, "") {
  *result_listener << (arg.failure ? arg.failure->message : "it completed");
  return arg.failure && arg.failure->kind == kind &&
         arg.failure->message.find(text) != std::string::npos;
}

TEST_F(ReplayTest, PassesSoundReuseAndCountsNoWaitOfItsOwn) {
  const ReplayResult result = RunScript(
      "alloc,1,3,0\nuse,1,,1\nfree,1,,\nstep,,,\nalloc,2,9000001,2\nalloc,3,0,0\n", {0, 0});
  EXPECT_FALSE(result.failure) << result.failure->message;
  EXPECT_EQ(result.rows_done, 6);
  EXPECT_EQ(result.counts.host_waits, 0);
}

TEST_F(ReplayTest, CatchesOverlappingBlocks) {
  const std::string rows = "alloc,1,4096,0\nalloc,2,4096,0\n";
  EXPECT_THAT(RunScript(rows, {0, 3584}), FailsWith(FailureKind::kVerification, "overlaps"));
  EXPECT_THAT(RunScript(rows, {3584, 0}), FailsWith(FailureKind::kVerification, "overlaps"));
  EXPECT_FALSE(RunScript(rows, {4096, 0}).failure);
}

TEST_F(ReplayTest, CatchesReuseUnderAnotherStreamsWorkEvenWithoutVerify) {
  for (const char* rows : {"alloc,1,4096,0\nfree,1,,\nalloc,2,4096,1\n",
                           "alloc,1,4096,0\nuse,1,,1\nfree,1,,\nalloc,2,4096,0\n"}) {
    EXPECT_THAT(RunScript(rows, {0, 0}, {}), FailsWith(FailureKind::kSimulatorReport, "")) << rows;
  }
}

TEST_F(ReplayTest, CatchesDamageToAnyByteOfALiveBlock) {
  constexpr uint64_t kBytes = 8 * kMiB + 2;
  for (const uint64_t offset : {uint64_t{0}, uint64_t{1234567}, 4 * kMiB - 1, kBytes - 1}) {
    ReplayOptions options = {.verify = true};
    options.observer = [&](const ReplayPosition& position) {
      if (position.rows_done != 1 || position.last) return;
      ASSERT_TRUE(gpu_->Fill(buffer_ + offset, 0, 1, nullptr).ok());
    };
    // The replay ends out of memory, which must not hide the damage.
    EXPECT_THAT(RunScript(absl::StrCat("alloc,1,", kBytes, ",0\nalloc,2,1,0\n"), {0}, options),
                FailsWith(FailureKind::kVerification,
                          absl::StrCat("line 2 holds a wrong word at offset ", offset / 4 * 4)));
  }
}

TEST_F(ReplayTest, CatchesOnePageOfABlockInThePlaceOfAnother) {
  ReplayOptions options = {.verify = true};
  options.observer = [&](const ReplayPosition& position) {
    if (!position.last) return;
    const auto start = reinterpret_cast<CUdeviceptr>(buffer_);
    ASSERT_EQ(UNFRAG_CUDA(*gpu_, cuMemcpyDtoDAsync)(start + 2 * kMiB, start, 2 * kMiB, nullptr),
              CUDA_SUCCESS);
  };
  EXPECT_THAT(RunScript("alloc,1,4194304,0\n", {0}, options),
              FailsWith(FailureKind::kVerification, "at offset 2097152"));
}

TEST_F(ReplayTest, CatchesThreadsThatAreGivenTheSameMemory) {
  const auto allocator = Allocator::Create(gpu_->AllocatorOptions()).value();
  ScriptedSubject subject(static_cast<char*>(allocator->AllocateSync(kMiB).value()), {0, 0});
  // The step orders the two writes, so only the bytes can tell.
  const Trace threads[] = {TraceOfRows("step,,,\nalloc,1,64,0\nstep,,,\n"),
                           TraceOfRows("alloc,1,64,0\nstep,,,\nstep,,,\n")};
  const ReplayResult result = Replay(*gpu_, threads, subject, {.verify = true});
  EXPECT_THAT(result, FailsWith(FailureKind::kVerification, "holds a wrong word"));
  EXPECT_EQ(result.thread, 1);
}

TEST_F(ReplayTest, ThreadsShareAnAllocatorAndAllStopWhenOneFails) {
  Description description = {
      .streams = 2, .shared = 0.2, .threads = 3, .steps = 6, .trim_every = 4};
  ASSERT_TRUE(description.Set("tensor", "size=1KiB..32MiB:log,life=0..2").ok());
  const std::vector<Trace> threads = MakeThreads(description, 1).value();
  const uint64_t peak = PeakLiveBytes(threads);
  RunResult result =
      RunUnfrag(*gpu_, threads, {.capacity_bytes = 2 * peak, .verify = true}).value();
  EXPECT_FALSE(result.failure) << result.failure->message;
  EXPECT_EQ(result.latencies.calls(), 3 * 6 * 64);
  EXPECT_LE(result.stats.peak_live_bytes, peak);

  result = RunUnfrag(*gpu_, threads, {.capacity_bytes = peak / 4, .verify = true}).value();
  EXPECT_THAT(result, FailsWith(FailureKind::kOutOfMemory, ""));
  EXPECT_EQ(threads[result.thread].rows[result.rows_done].op, Trace::Op::kAlloc);
}

TEST_F(ReplayTest, VerifyingLeavesWorkPendingAsTheLagSays) {
  for (const Lag lag : {Lag::kNone, Lag::kStep}) {
    std::vector<bool> pending;
    const auto observer = [&](const ReplayPosition&) {
      pending.push_back(gpu_->simulator()->Counter("pending_work") > 0);
    };
    RunScript("alloc,1,4096,0\nfree,1,,\nstep,,,\n", {0},
              {.lag = lag, .verify = true, .observer = observer});
    EXPECT_THAT(pending, testing::ElementsAre(false, lag == Lag::kStep, lag == Lag::kStep, false));
  }
}

TEST_F(ReplayTest, ThePathsForAGpuAgreeWithTheSimulatorsCounts) {
  const Trace trace = TraceOfRows(
      "alloc,1,33554432,0\nalloc,2,16777216,1\nuse,2,,0\nfree,1,,\nstep,,,\nalloc,3,50331648,1\n");
  const auto as_gpu = Gpu::OpenDriver(gpu_->driver_path(), 0, Gpu::Controls::kIgnore).value();
  for (const Lag lag : {Lag::kNone, Lag::kStep}) {
    const RunOptions options = {.capacity_bytes = 64 * kMiB, .lag = lag, .verify = true};
    const RunResult budgeted = RunUnfrag(*as_gpu, trace, options).value();
    EXPECT_FALSE(budgeted.failure) << budgeted.failure->message;
    EXPECT_EQ(budgeted.counts.peak_physical_bytes, 64 * kMiB);
    EXPECT_EQ(budgeted.counts.driver.create, 64 / 2);
    EXPECT_GT(budgeted.stats.remapped_bytes, 0);
  }
  EXPECT_THAT(RunUnfrag(*as_gpu, trace, {.capacity_bytes = 62 * kMiB}).value(),
              FailsWith(FailureKind::kOutOfMemory, ""));
  EXPECT_THAT(gpu_->simulator()->Reports(), testing::IsEmpty());
}

TEST(Latencies, QuantilesAreWithinTwoPercentAndTheWorstIsExact) {
  Latencies halves[2];
  for (int i = 1; i <= 100'001; ++i) halves[i % 2].Add(std::chrono::nanoseconds(i));
  halves[0].Merge(halves[1]);
  EXPECT_NEAR(halves[0].Quantile(0.5).count(), 50'000, 1'000);
  EXPECT_NEAR(halves[0].Quantile(0.99).count(), 99'000, 1'980);
  EXPECT_EQ(halves[0].worst().count(), 100'001);
}

TEST(Fit, FindsTheBoundaryInFewTries) {
  constexpr uint64_t kLive = 20000 * kMiB + 1;
  for (const uint64_t needed : {20002 * kMiB, 20004 * kMiB, 20150 * kMiB, 60000 * kMiB}) {
    int tries = 0;
    const auto found = FindSmallestCapacity(kLive, 60001 * kMiB, [&](uint64_t capacity) {
      ++tries;
      return capacity >= needed;
    });
    EXPECT_EQ(found.value(), needed);
    EXPECT_LE(tries, needed < kLive * 101 / 100 ? 9 : 24);
  }
  EXPECT_EQ(FindSmallestCapacity(kLive, 60001 * kMiB, [](uint64_t) { return false; }).value(),
            std::nullopt);
}

TEST(Workloads, TheSeedAloneSetsTheShapes) {
  const auto sizes = [](const std::string& name, uint64_t seed) {
    const Trace trace = MakeWorkload(name, seed, 3).value();
    std::vector<uint64_t> bytes;
    bytes.reserve(trace.blocks.size());
    for (const Trace::Block& block : trace.blocks) bytes.push_back(block.bytes);
    return bytes;
  };
  for (const std::string& name : WorkloadNames()) {
    EXPECT_EQ(sizes(name, 1), sizes(name, 1));
    EXPECT_NE(sizes(name, 1), sizes(name, 2));
  }
}

}  // namespace
}  // namespace unfrag::tool
