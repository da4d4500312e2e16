// How much memory is held: budget, headroom, reserving, trimming and policies.

#include "tests/support/device_fixture.h"

namespace unfrag::test {
namespace {

using FootprintTest = DeviceTest;

class FixedPolicy : public Policy {
 public:
  explicit FixedPolicy(Decision decision) : decision_(decision) {}

  Decision Decide(const Figures& figures) noexcept override {
    if (figures.request_bytes != 0) last_miss = figures;
    return decision_;
  }

  Figures last_miss;

 private:
  Decision decision_;
};

TEST_F(FootprintTest, TheBudgetCanBeFilledButNotPassed) {
  Start(kGiB, "budget=256MiB");
  Keep(200 * kMiB);
  Keep(56 * kMiB);
  EXPECT_ERROR(allocator().Allocate(1), kResourceExhausted, "raise the budget");
  EXPECT_EQ(stats().peak_physical_bytes, 256 * kMiB);
}

TEST_F(FootprintTest, ALowerBudgetTrimsAndSparesLiveBlocks) {
  Start(kGiB);
  const std::vector<void*> survivors = Checkerboard(16, 32 * kMiB);
  Must(allocator().SetBudget(320 * kMiB));
  EXPECT_EQ(Physical(), 320 * kMiB);
  Must(allocator().SetBudget(64 * kMiB));
  EXPECT_EQ(Physical(), 256 * kMiB);
  EXPECT_ERROR(allocator().Allocate(32 * kMiB), kResourceExhausted, "budget");
  Must(allocator().SetBudget(kGiB));
  Keep(768 * kMiB);
}

TEST_F(FootprintTest, PercentagesAreOfTheWholeDevice) {
  Sim();
  for (const char* options : {"budget=75%", "headroom=25%"}) {
    Start(kGiB, options);
    EXPECT_EQ(usage().capacity_bytes, 768 * kMiB);
    StartOver();
  }
}

TEST_F(FootprintTest, HeadroomIsLeftHoweverMuchOthersHold) {
  Must(Sim().Configure("taken=128MiB"));
  Start(kGiB, "headroom=256MiB");
  EXPECT_EQ(usage().capacity_bytes, 640 * kMiB);
  Keep(512 * kMiB);
  Must(Sim().Configure("taken=224MiB"));
  EXPECT_ERROR(allocator().Allocate(64 * kMiB), kResourceExhausted, "headroom");
  Keep(32 * kMiB);
  EXPECT_EQ(Must(TestGpu().GetMemory()).free_bytes, 256 * kMiB);
}

TEST_F(FootprintTest, ReservedMemoryServesAnyStreamWithoutGrowing) {
  Start(kGiB);
  Must(allocator().Reserve(256 * kMiB));
  EXPECT_EQ(Physical(), 256 * kMiB);
  EXPECT_EQ(stats().live_bytes, 0U);
  const Stats reserved = stats();
  Keep(100 * kMiB, NewAttachedStream());
  Keep(156 * kMiB, NewRawStream());
  Must(allocator().Reserve(100 * kMiB));
  EXPECT_EQ(stats().driver.map, reserved.driver.map);
}

TEST_F(FootprintTest, ReservingAheadDoesNotLimitTheLargestBlock) {
  Start(2 * kGiB, "budget=1GiB");
  Must(allocator().Reserve(256 * kMiB));
  Keep(kGiB);
  EXPECT_EQ(Physical(), kGiB);
}

TEST_F(FootprintTest, ReservingCountsWhatIsHeldAndFailsWhole) {
  Start(kGiB + 6 * kMiB);
  Checkerboard(4, 32 * kMiB);
  EXPECT_ERROR(allocator().Reserve(2 * kGiB), kResourceExhausted, "out of memory");
  EXPECT_EQ(Physical(), 128 * kMiB);
  Must(allocator().Reserve(kGiB + 6 * kMiB));
  EXPECT_EQ(Physical(), kGiB + 6 * kMiB);
}

TEST_F(FootprintTest, ATrimLeavesOnlyWhatIsLive) {
  Start(4 * kGiB);
  Drop(Keep(2560 * kMiB));
  void* kept = Keep(160 * kMiB);
  Must(allocator().Trim());
  EXPECT_EQ(Physical(), 160 * kMiB);
  Drop(kept);
  Must(allocator().Trim());
  EXPECT_EQ(Physical(), 0U);
  EXPECT_EQ(stats().address_bytes, 0U);
}

TEST_F(FootprintTest, ATrimStopsAtWhatItIsToldToKeep) {
  Start(kGiB, "chunk=16MiB");
  Drop(Keep(512 * kMiB));
  Must(allocator().Trim(kUnlimited));
  EXPECT_EQ(stats().host_waits, 0U);
  Must(allocator().Trim(200 * kMiB));
  EXPECT_EQ(Physical(), 192 * kMiB);
}

TEST_F(FootprintTest, ATrimReleasesMovedChunksWithTheirOldMappings) {
  Start(256 * kMiB);
  Checkerboard(8, 32 * kMiB);
  Drop(Keep(128 * kMiB));
  EXPECT_GT(stats().stale_mappings, 0U);
  Must(allocator().Trim());
  EXPECT_EQ(Physical(), 128 * kMiB);
  EXPECT_EQ(stats().stale_mappings, 0U);
}

TEST_F(FootprintTest, AReleaseThresholdShrinksWithoutWaiting) {
  Start(kGiB, "release_threshold=64MiB");
  Stream stream = NewAttachedStream();
  void* first = Keep(256 * kMiB, stream);
  void* second = Keep(256 * kMiB, stream);
  Drop(first);
  Finish();
  Must(allocator().Free(second));
  patterns().Forget(second);
  EXPECT_EQ(Physical(), 64 * kMiB);
  EXPECT_EQ(stats().host_waits, 0U);
}

TEST_F(FootprintTest, AReleaseThresholdSparesMemoryThatWorkStillUses) {
  Start(kGiB, "release_threshold=0");
  Drop(Keep(256 * kMiB, NewAttachedStream()));
  EXPECT_EQ(Count("unmap") + Count("host_waits"), 0U);
}

TEST_F(FootprintTest, SlackDecidesBetweenGrowingAndRemapping) {
  for (const bool generous : {false, true}) {
    Start(kGiB, generous ? "slack=100%" : "slack=0");
    Checkerboard(8, 32 * kMiB);
    Keep(128 * kMiB);
    EXPECT_EQ(Physical() > 256 * kMiB, generous);
    EXPECT_EQ(stats().remapped_bytes == 0, generous);
    StartOver();
  }
}

TEST_F(FootprintTest, ATrimMakesThePolicyForgetAnOldPeak) {
  Start(2 * kGiB, "slack=0");
  Drop(Keep(kGiB));
  Must(allocator().Trim());
  Checkerboard(8, 32 * kMiB);
  Keep(128 * kMiB);
  EXPECT_EQ(Physical(), 256 * kMiB);
}

TEST_F(FootprintTest, ACustomPolicySeesTheFiguresAndIsFollowed) {
  const auto always_grow = std::make_shared<FixedPolicy>(Policy::Decision());
  Start(kGiB, "budget=768MiB", {.policy = always_grow});
  Checkerboard(8, 32 * kMiB);
  Keep(256 * kMiB);
  EXPECT_EQ(stats().remapped_bytes, 0U);
  const Policy::Figures& seen = always_grow->last_miss;
  EXPECT_EQ(seen.request_bytes, 256 * kMiB);
  EXPECT_EQ(seen.live_bytes, 128 * kMiB);
  EXPECT_EQ(seen.peak_live_bytes, 384 * kMiB);
  EXPECT_EQ(seen.physical_bytes, 256 * kMiB);
  EXPECT_EQ(seen.budget_bytes, 768 * kMiB);
}

TEST_F(FootprintTest, NoPolicyBreaksTheBudgetOrFailsARequestThatFits) {
  for (int extremes = 0; extremes < 8; ++extremes) {
    const auto mark = [&](int bit) { return (extremes & bit) != 0 ? kUnlimited : 0; };
    const Policy::Decision decision = {mark(1), mark(2), mark(4)};
    Start(kGiB, "budget=256MiB", {.policy = std::make_shared<FixedPolicy>(decision)});
    Checkerboard(8, 32 * kMiB, NewAttachedStream());
    Keep(128 * kMiB, NewAttachedStream());
    EXPECT_EQ(stats().peak_physical_bytes, 256 * kMiB);
    StartOver();
  }
}

}  // namespace
}  // namespace unfrag::test
