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

TEST_F(ReplayTest, CatchesDamageToAnyChunkOfALiveBlock) {
  constexpr uint64_t kBytes = 8 * kMiB + 2;
  for (const uint64_t page : {0, 1, 2, 3, 4}) {
    ReplayOptions options = {.verify = true};
    options.observer = [&](const ReplayPosition& position) {
      if (position.rows_done != 1 || position.last) return;
      ASSERT_TRUE(gpu_->Fill(buffer_ + 2 * kMiB * page, 0, 2 * kMiB, nullptr).ok());
    };
    // The replay ends out of memory, which must not hide the damage.
    EXPECT_THAT(RunScript(absl::StrCat("alloc,1,", kBytes, ",0\nalloc,2,1,0\n"), {0}, options),
                FailsWith(FailureKind::kVerification, "block from line 2 holds"))
        << page;
  }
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
