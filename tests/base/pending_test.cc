#include "lib/core/base/pending.h"

#include <gtest/gtest.h>

namespace unfrag::internal {
namespace {

TEST(ProgressTest, WorkIsCoveredOnceEveryStreamThatMattersHasPassedIt) {
  const Pending work = {.tick = 5, .streams = StreamSet(StreamId{1})};
  const auto with_laggard = [](StreamId stream, Tick tick, bool may_use_undeclared) {
    Progress progress(9);
    progress.HoldBack(stream, tick, may_use_undeclared);
    return progress;
  };
  EXPECT_TRUE(with_laggard(StreamId{1}, 5, true).Covers(work));
  EXPECT_FALSE(with_laggard(StreamId{1}, 4, false).Covers(work));
  EXPECT_TRUE(with_laggard(StreamId{2}, 4, false).Covers(work));
  EXPECT_FALSE(with_laggard(StreamId{2}, 4, true).Covers(work));
  EXPECT_TRUE(with_laggard(StreamId{2}, 4, true).CoversDeclared(work));
}

TEST(ProgressTest, StreamsThatShareASlotErrOnTheSafeSide) {
  const StreamId twin{1 + StreamSet::kSlots};
  Progress progress(9);
  progress.HoldBack(StreamId{1}, 4, false);
  progress.HoldBack(twin, 8, false);
  EXPECT_FALSE(progress.Covers({.tick = 5, .streams = StreamSet(StreamId{1})}));
  EXPECT_FALSE(progress.Covers({.tick = 5, .streams = StreamSet(twin)}));
}

}  // namespace
}  // namespace unfrag::internal
