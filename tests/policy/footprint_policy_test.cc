#include "lib/core/policy/footprint_policy.h"

#include <gtest/gtest.h>

namespace unfrag::internal {
namespace {

constexpr Bytes GiBs(uint64_t count) { return MiB(count << 10); }

FootprintPolicy PolicyOf(const char* options, Bytes device = GiBs(80)) {
  return {ParseOptions(options).value(), device};
}

Marks MarksAt(const char* options, Bytes peak) {
  return PolicyOf(options).Decide({.peak = peak}, Bytes());
}

TEST(FootprintPolicyTest, TheChunkSizeDependsOnlyOnTheDeviceAndTheOptions) {
  const auto size = [](const char* options, uint64_t gibibytes) {
    return ChooseChunkSize(ParseOptions(options).value(), GiBs(gibibytes));
  };
  for (const uint64_t device : {24, 48, 80, 141}) EXPECT_EQ(size("", device), MiB(4));
  EXPECT_EQ(size("", 8), MiB(2));
  EXPECT_EQ(size("budget=8GiB", 80), MiB(2));
  EXPECT_EQ(size("slack=1%", 80), MiB(2));
  EXPECT_EQ(size("chunk=16MiB", 8), MiB(16));
}

TEST(FootprintPolicyTest, TheReserveComesOutOfTheDeviceAndNotOutOfTheBudget) {
  const auto capacity = [](const char* options) {
    const Capacity both = PolicyOf(options).CapacityWith(GiBs(10), GiBs(60));
    return std::pair(both.outside_reserve, both.all);
  };
  EXPECT_EQ(capacity(""), std::pair(GiBs(70) - kReserve, GiBs(70)));
  EXPECT_EQ(capacity("budget=20GiB"), std::pair(GiBs(20), GiBs(20)));
  EXPECT_EQ(capacity("headroom=1GiB"), std::pair(GiBs(69), GiBs(69)));
}

TEST(FootprintPolicyTest, OnlyAHabitOfTrimmingEarnsLargeChunksAndOnlyForWhatItReleases) {
  FootprintPolicy policy = PolicyOf("");
  const auto limit_on = [&](Bytes device) {
    return policy.RegrowthLimit({device, device}, MiB(4), MiB(8));
  };
  Bytes freed;
  const auto trim_after = [&](Bytes work) { policy.NoteTrim(GiBs(14), GiBs(10), freed += work); };
  for (int trims = 0; trims < kTrimsOfAHabit; ++trims) {
    EXPECT_EQ(limit_on(GiBs(80)), Bytes());
    trim_after(GiBs(20));
  }
  EXPECT_EQ(limit_on(GiBs(80)), GiBs(14));
  EXPECT_LT(limit_on(GiBs(14)), GiBs(14));
  trim_after(GiBs(20'000));
  EXPECT_EQ(limit_on(GiBs(80)), Bytes());
}

TEST(FootprintPolicyTest, TheMarksFollowThePeakAndTheOptions) {
  const Marks marks = MarksAt("slack=25%,wait_slack=100%,release_threshold=6GiB", GiBs(4));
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
  FootprintPolicy policy = PolicyOf("");
  const auto mark = [&] { return policy.Decide({.peak = GiBs(4)}, Bytes()).remap_above; };
  const Bytes before = mark();
  policy.NoteChurn(GiBs(1000));
  EXPECT_EQ(mark(), before);
}

}  // namespace
}  // namespace unfrag::internal
