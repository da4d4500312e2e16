#include "lib/core/compaction/plan.h"

#include <gtest/gtest.h>

#include "tests/space/drawn_arena.h"

namespace unfrag::internal {
namespace {

// A drawn arena with its chunks, and plans for stream 1.
class Planner {
 public:
  explicit Planner(std::string_view picture) : drawn_(picture), width_(picture.size()) {
    for (size_t i = 0; i < width_; ++i) {
      if (picture[i] == '.') continue;
      const Address slot = DrawnArena::SlotAt(i);
      table_.AddAlias(slot, table_.Add(Handle{}, drawn_.arena.ref().kind), /*mapped=*/1,
                      /*accessible=*/true);
      table_.MoveIn(slot);
    }
  }

  // Leaves an old mapping in a hole. Its chunk is spare, and `users` may still use both.
  void AddSpare(size_t hole, const Pending& users) {
    const Range slot = Range::At(DrawnArena::SlotAt(hole), DrawnArena::kSlot);
    table_.AddAlias(slot.begin, table_.Add(Handle{}, drawn_.arena.ref().kind), /*mapped=*/1,
                    /*accessible=*/true);
    table_.MoveIn(slot.begin);
    table_.MoveOut(slot, users);
  }

  // Leaves an old mapping, in a hole, of the chunk in another slot.
  void AddAliasOf(size_t slot, size_t hole, const Pending& users) {
    const Chunk* chunk = table_.homes().at(DrawnArena::SlotAt(slot));
    table_.AddAlias(DrawnArena::SlotAt(hole), chunk, /*mapped=*/1, /*accessible=*/true).users =
        users;
  }

  // Draws the plan: = kept in place, + created, m moved in, r revived, ^ moved out.
  std::string PlanFor(size_t slots, size_t eager_slots, size_t most_new_slots) {
    std::vector<Vacancy> vacancies;
    std::vector<Vacancy> free;
    for (Span* span : drawn_.arena.Spans()) {
      if (span->Is(Span::State::kLive) || !span->pending.UsableBy(StreamId{1})) continue;
      vacancies.push_back(drawn_.arena.Copy(span));
      if (span->Is(Span::State::kFree)) free.push_back(vacancies.back());
    }
    const Donors donors(free, table_, drawn_.arena.ref().kind, StreamId{1});
    const StreamProgress nothing_has_ended = {};
    const Bytes slot = DrawnArena::kSlot;

    const Scene scene = {slot,   vacancies,         table_,
                         donors, nothing_has_ended, {slot * eager_slots, slot * most_new_slots}};
    const std::optional<Plan> plan = PlanAnywhere(scene, slot * slots, kBlockStep);
    if (!plan) return "no plan";

    std::string picture(width_, ' ');
    const auto mark = [&](Range range, char with) {
      const size_t count = range.size() / slot;
      picture.replace((range.begin - DrawnArena::SlotAt(0)) / slot, count, count, with);
    };
    mark(plan->block, '=');
    for (const Vacancy& extent : plan->evictions) mark(extent.range, '^');
    for (const Fill& fill : plan->fills) {
      mark(Range::At(fill.slot, slot), "+mr"[static_cast<size_t>(fill.source)]);
    }
    return picture;
  }

 private:
  DrawnArena drawn_;
  size_t width_;
  Synchronized<Stats> counters_;
  ChunkTable table_{counters_};
};

TEST(PlanTest, TheWindowWithFewestGapsWins) {
  EXPECT_EQ(Planner("o..#oo.#...").PlanFor(3, 9, 9), "    ==+    ");
}

TEST(PlanTest, ItGrowsAsFarAsItIsEagerToThenMovesThenGrowsToTheLimit) {
  EXPECT_EQ(Planner("o#o#...").PlanFor(3, 3, 3), "    +++");
  EXPECT_EQ(Planner("o#o#...").PlanFor(3, 2, 3), "^   m++");
  EXPECT_EQ(Planner("o#o#...").PlanFor(3, 0, 3), "^ ^ mm+");
  EXPECT_EQ(Planner("o#o#...").PlanFor(3, 0, 0), "no plan");
}

TEST(PlanTest, AChunkInsideTheWindowIsNotAlsoADonor) {
  EXPECT_EQ(Planner("#oo.#").PlanFor(3, 0, 0), "no plan");
  EXPECT_EQ(Planner("o#oo.#").PlanFor(3, 0, 0), "^ ==m ");
}

TEST(PlanTest, AnotherStreamsPendingChunksAreNeitherWindowNorDonor) {
  EXPECT_EQ(Planner("1#2#1.").PlanFor(2, 0, 0), "^   =m");
  EXPECT_EQ(Planner("1#2#2.").PlanFor(2, 0, 9), "no plan");
  EXPECT_EQ(Planner("2#2#1.").PlanFor(2, 0, 0), "no plan");
}

TEST(PlanTest, AnOldMappingIsRevivedRatherThanMappedAgain) {
  Planner planner("..#..#");
  for (const size_t hole : {3, 4}) planner.AddSpare(hole, DrawnArena::PendingOn(StreamId{1}));
  EXPECT_EQ(planner.PlanFor(2, 9, 9), "   rr ");
}

TEST(PlanTest, AnOldMappingInUseIsAvoidedIfTheWindowHoldsItsChunkAlready) {
  Planner planner("o.#..");
  planner.AddAliasOf(0, 1, DrawnArena::PendingOn(StreamId{1}));

  EXPECT_EQ(planner.PlanFor(2, 9, 9), "   ++");
}

TEST(PlanTest, AnOldMappingThatWorkStillUsesIsAvoided) {
  Planner planner("o.#..");
  planner.AddSpare(1, DrawnArena::PendingOn(StreamId{2}));
  EXPECT_EQ(planner.PlanFor(2, 9, 9), "   ++");
}

}  // namespace
}  // namespace unfrag::internal
