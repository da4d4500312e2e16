#include "lib/core/policy/tuning.h"
#include "tests/space/drawn_arena.h"
#include "tests/support/expect.h"

namespace unfrag::internal {
namespace {

TEST(ArenaTest, NeighboursMergeOnlyIfOneStreamCouldUseBoth) {
  const DrawnArena drawn("oo#11#o1#12#o..o");
  EXPECT_EQ(drawn.Draw(), "oo # 11 # 11 # 1 2 # o .. o");
  EXPECT_OK(drawn.arena.Audit());
}

TEST(ArenaTest, NeighboursMergeWhenTheirWorkEnds) {
  DrawnArena drawn("#123#");
  drawn.arena.Refile([](Range, const Pending&) { return Pending(); }, /*blocked_only=*/false);
  EXPECT_EQ(drawn.Draw(), "# ooo #");
  EXPECT_OK(drawn.arena.Audit());
}

TEST(ArenaTest, AStreamFindsSettledMemoryAndItsOwnButNotAnothers) {
  DrawnArena drawn("o#11#222#");
  const auto found = [&](size_t slots, StreamId stream) {
    const Span* span = drawn.arena.Find(DrawnArena::kSlot * slots, stream, kFullSearch);
    return span == nullptr ? 0 : span->size / DrawnArena::kSlot;
  };
  EXPECT_EQ(found(1, StreamId{1}), 1U);
  EXPECT_EQ(found(2, StreamId{1}), 2U);
  EXPECT_EQ(found(3, StreamId{1}), 0U);
  EXPECT_EQ(found(2, StreamId{2}), 3U);
  EXPECT_EQ(found(2, StreamId::kNone), 0U);
}

TEST(ArenaTest, WhereStreamsCompeteAFreeLeavesItsSettledNeighboursToAll) {
  DrawnArena drawn("#o#o#");
  drawn.arena.SetContended(true);
  drawn.At(2)->pending = DrawnArena::PendingOn(StreamId{1});
  drawn.arena.Free(drawn.At(2));
  EXPECT_EQ(drawn.Draw(), "# o 1 o #");
  EXPECT_OK(drawn.arena.Audit());
}

TEST(ArenaTest, TheOpenEndIsTakenLast) {
  DrawnArena drawn("ooo#o...");
  EXPECT_EQ(drawn.arena.Find(DrawnArena::kSlot, StreamId{1}, kQuickSearch), drawn.At(0));
}

TEST(ArenaTest, AClaimHidesItsRangeAndCanBeUndone) {
  DrawnArena drawn("#11..oo#");
  const std::string before = drawn.Draw();
  const Range range = {DrawnArena::SlotAt(2), DrawnArena::SlotAt(6)};
  Span* claim = drawn.arena.Claim(drawn.At(2), range);
  EXPECT_EQ(drawn.arena.Find(DrawnArena::kSlot * 2, StreamId{1}, kFullSearch), nullptr);
  drawn.arena.Unclaim(claim, range);
  EXPECT_EQ(drawn.Draw(), before);
  EXPECT_OK(drawn.arena.Audit());
}

TEST(ArenaTest, TheAuditNoticesASpanInTheWrongState) {
  DrawnArena drawn("#o#");
  drawn.At(0)->state = Span::State::kFree;
  EXPECT_ERROR(drawn.arena.Audit(), kInternal, "audit failed");
}

}  // namespace
}  // namespace unfrag::internal
