#include "lib/core/policy/footprint_policy.h"

#include <gtest/gtest.h>

namespace unfrag::internal {
namespace {

constexpr Bytes kLargestChunk = MiB(16);
constexpr Bytes GiBs(uint64_t count) { return MiB(count << 10); }

Bytes Choose(FootprintPolicy& policy, Bytes capacity, Bytes needed, Bytes pool = {}) {
  return policy.ChooseChunkSize({.largest = kLargestChunk,
                                 .granularity = MiB(2),
                                 .capacity = capacity,
                                 .needed = needed,
                                 .pool = pool});
}

FootprintPolicy::Marks MarksAt(const char* options, Bytes peak) {
  return FootprintPolicy(ParseOptions(options).value())
      .Decide({.peak_live_bytes = peak.count(), .budget_bytes = kUnlimited}, Bytes());
}

TEST(FootprintPolicyTest, ChunksAreLargeOnlyWhereMuchHasNeverBeenNeeded) {
  FootprintPolicy policy{Options()};
  EXPECT_EQ(Choose(policy, GiBs(500), GiBs(1)), kLargestChunk);
  EXPECT_LT(Choose(policy, GiBs(500), GiBs(490)), kLargestChunk);
  EXPECT_LT(Choose(policy, GiBs(500), GiBs(1)), kLargestChunk);
}

TEST(FootprintPolicyTest, ARequestThatCannotFitDoesNotCount) {
  FootprintPolicy policy{Options()};
  Choose(policy, GiBs(500), GiBs(600));
  EXPECT_EQ(Choose(policy, GiBs(500), GiBs(1)), kLargestChunk);
}

TEST(FootprintPolicyTest, AJobThatTrimsGetsLargeChunksIfItHasLeftRoom) {
  for (const uint64_t peak : {8, 23}) {
    FootprintPolicy policy{Options()};
    EXPECT_LT(Choose(policy, GiBs(24), GiBs(1)), kLargestChunk);
    policy.NoteTrim(GiBs(peak));
    EXPECT_EQ(Choose(policy, GiBs(24), GiBs(1)) == kLargestChunk, peak == 8);
  }
}

TEST(FootprintPolicyTest, ASmallPoolGetsTheSmallestChunksAndAnExplicitSizeIsKept) {
  FootprintPolicy automatic{Options()};
  EXPECT_EQ(Choose(automatic, GiBs(500), GiBs(1), /*pool=*/MiB(2)), MiB(2));
  FootprintPolicy fixed(ParseOptions("chunk=16MiB").value());
  EXPECT_EQ(Choose(fixed, GiBs(8), GiBs(8), /*pool=*/MiB(2)), kLargestChunk);
}

TEST(FootprintPolicyTest, TheMarksFollowThePeakAndTheOptions) {
  const FootprintPolicy::Marks marks =
      MarksAt("slack=25%,wait_slack=100%,release_threshold=6GiB", GiBs(4));
  EXPECT_EQ(marks.remap_above, GiBs(5));
  EXPECT_EQ(marks.wait_above, GiBs(8));
  EXPECT_EQ(marks.release_above, GiBs(6));
  EXPECT_EQ(MarksAt("slack=25%,release_threshold=1GiB", GiBs(4)).remap_above, GiBs(1));
}

TEST(FootprintPolicyTest, ByDefaultNoMarkMakesAStreamWait) {
  for (const char* options : {"", "wait_slack=0,wait_slack=unlimited"}) {
    for (const Bytes peak : {Bytes(), GiBs(4)})
      EXPECT_EQ(MarksAt(options, peak).wait_above, Bytes(kUnlimited));
  }
}

TEST(FootprintPolicyTest, RemappingDoesNotWidenTheSlack) {
  FootprintPolicy policy{Options()};
  const auto mark = [&] {
    return policy.Decide({.peak_live_bytes = GiBs(4).count()}, Bytes()).remap_above;
  };
  const Bytes before = mark();
  policy.NoteChurn(GiBs(1000));
  EXPECT_EQ(mark(), before);
}

TEST(FootprintPolicyTest, MappingsAreRestoredOnlyUnderPressureAndAfterNewChurn) {
  FootprintPolicy policy{Options()};
  policy.NoteChurn(GiBs(1));
  EXPECT_FALSE(policy.TakeTurnToRestoreMappings());
  policy.NotePressure();
  EXPECT_TRUE(policy.TakeTurnToRestoreMappings());
  EXPECT_FALSE(policy.TakeTurnToRestoreMappings());
}

}  // namespace
}  // namespace unfrag::internal
