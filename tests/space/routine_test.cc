#include "lib/space/routine.h"

#include <gtest/gtest.h>

#include <vector>

#include "tests/space/drawn_arena.h"
#include "tests/support/expect.h"

namespace unfrag::internal {
namespace {

// Laps of `length_` blocks, which are all live at the end.
class RoutineTest : public testing::Test {
 protected:
  static constexpr Bytes kSlot = DrawnArena::kSlot;
  enum class Cost { kNone, kGrowth, kRemap };

  void Lap(Cost cost, size_t second_at = 1, Bytes second_size = kSlot) {
    routine_.Observe(ebb_, Range::At(DrawnArena::SlotAt(0), kSlot));
    if (cost == Cost::kGrowth) routine_.NoteMappings(kSlot, Bytes());
    if (cost == Cost::kRemap) routine_.NoteMappings(Bytes(), kSlot * remapped_chunks_);
    routine_.Observe(ebb_ + kSlot, Range::At(DrawnArena::SlotAt(second_at), second_size));
    for (int i = 2; i < length_; ++i) {
      routine_.Observe(ebb_ + kSlot * i, Range::At(DrawnArena::SlotAt(others_from_ + i), kSlot));
    }
  }

  int LapsUntil(bool followed, Cost cost) {
    int laps = 0;
    for (; routine_.followed() != followed && laps < 10'000; ++laps) Lap(cost);
    return laps;
  }

  Routine routine_{kSlot};
  Bytes ebb_;
  int length_ = 20;
  int remapped_chunks_ = 1;
  size_t others_from_ = 100;  // The slots of the blocks after the second.
};

TEST_F(RoutineTest, LapsThatCostNothingAreLeftToBestFit) {
  EXPECT_EQ(LapsUntil(true, Cost::kNone), 10'000);
}

TEST_F(RoutineTest, SoAreLapsThatAllDiffer) {
  for (uint64_t lap = 1; lap < 1000; ++lap) {
    Lap(Cost::kRemap, 1, kBlockStep * lap);
    ASSERT_FALSE(routine_.followed());
  }
}

TEST_F(RoutineTest, TheFifthLapOfRemapsIsFollowed) { EXPECT_EQ(LapsUntil(true, Cost::kRemap), 5); }

TEST_F(RoutineTest, GrowthGetsLongerToEndByItself) {
  EXPECT_EQ(LapsUntil(true, Cost::kGrowth), 14);
}

TEST_F(RoutineTest, SoDoRemapsThatAreSlightBesideTheLap) {
  length_ = 2000;
  for (int lap = 0; lap < 20; ++lap) Lap(Cost::kNone);
  EXPECT_EQ(LapsUntil(true, Cost::kRemap), 14);
  routine_.Forget();
  remapped_chunks_ = 2;
  EXPECT_EQ(LapsUntil(true, Cost::kRemap), 4);
}

TEST_F(RoutineTest, ItIsDroppedWhenItsDetoursCostMoreThanTheMappingsDid) {
  length_ = 60;
  for (const int chunks : {2, 1}) {
    remapped_chunks_ = chunks;
    routine_.Forget();
    LapsUntil(true, Cost::kRemap);
    ++others_from_;
    Lap(Cost::kNone);
    EXPECT_EQ(routine_.followed(), chunks == 2);
  }
}

TEST_F(RoutineTest, AQuietLapThatStillLearnsPlacesDoesNotShortenThePause) {
  LapsUntil(true, Cost::kRemap);
  int last_pause = 0;
  for (int attempt = 0; attempt < 3; ++attempt) {
    for (size_t slot = 2; routine_.followed(); ++slot) Lap(Cost::kNone, slot);
    const int pause = LapsUntil(true, Cost::kRemap);
    EXPECT_GT(pause, 2 * std::exchange(last_pause, pause));
  }
}

TEST_F(RoutineTest, ShortLapsCountOnlyByTheirRemaps) {
  length_ = 2;
  EXPECT_EQ(LapsUntil(true, Cost::kGrowth), 10'000);
  EXPECT_LE(LapsUntil(true, Cost::kRemap), 5);
  for (uint64_t lap = 1; lap < 100; ++lap) Lap(Cost::kNone, 1, kBlockStep * lap);
  EXPECT_TRUE(routine_.followed());
}

TEST_F(RoutineTest, ItIsDroppedWhenARequestKeepsGettingNewPlaces) {
  LapsUntil(true, Cost::kRemap);
  for (size_t slot = 2; slot < 18; ++slot) Lap(Cost::kNone, slot);
  EXPECT_FALSE(routine_.followed());
}

TEST_F(RoutineTest, LapsAreFoundAboveWeightsThatStay) {
  Lap(Cost::kGrowth);
  ebb_ = MiB(1000);
  EXPECT_LT(LapsUntil(true, Cost::kRemap), 200);
}

TEST_F(RoutineTest, ARequestKeepsItsPlacesOldestFirstAndTheirSlotsAreNeeded) {
  LapsUntil(true, Cost::kRemap);
  for (const size_t slot : {7, 1, 4}) Lap(Cost::kNone, slot);
  routine_.Observe(ebb_, Range::At(DrawnArena::SlotAt(0), kSlot));
  std::vector<uint64_t> slots;
  for (const Routine::Place& place : routine_.PlacesFor(kSlot, kSlot)) {
    slots.push_back((place.address - DrawnArena::SlotAt(0)) / kSlot);
  }
  EXPECT_EQ(slots, (std::vector<uint64_t>{1, 7, 4}));
  EXPECT_TRUE(routine_.PlacesFor(kSlot, kSlot * 2).empty());
  EXPECT_TRUE(routine_.Needs(DrawnArena::SlotAt(7)));
  EXPECT_FALSE(routine_.Needs(DrawnArena::SlotAt(8)));
}

TEST_F(RoutineTest, ItIsDroppedWhenTheLapsChange) {
  LapsUntil(true, Cost::kRemap);
  for (uint64_t lap = 1; lap <= 4; ++lap) Lap(Cost::kNone, 1, kBlockStep * lap);
  EXPECT_FALSE(routine_.followed());
  EXPECT_FALSE(routine_.Needs(DrawnArena::SlotAt(0)));
}

TEST_F(RoutineTest, OneThatDoesNotPayIsTriedEverMoreSeldom) {
  int last_pause = LapsUntil(true, Cost::kRemap);
  for (int attempt = 0; attempt < 4; ++attempt) {
    EXPECT_LE(LapsUntil(false, Cost::kRemap), 50);
    const int pause = LapsUntil(true, Cost::kRemap);
    EXPECT_GT(pause, 2 * std::exchange(last_pause, pause));
  }
}

// Follows a routine whose laps are one block in the fourth slot.
void FollowOneBlock(Arena& arena) {
  const Range block = Range::At(DrawnArena::SlotAt(3), DrawnArena::kSlot);
  while (!arena.routine().followed()) {
    arena.routine().NoteMappings(Bytes(), DrawnArena::kSlot);
    arena.routine().Observe(arena.live_bytes(), block);
  }
}

TEST(ArenaRoutineTest, AHitTakesItsPlaceAndItsFreeLeavesSettledMemoryToOthers) {
  DrawnArena drawn("o#ooooo#");
  FollowOneBlock(drawn.arena);
  Span* block = drawn.arena.Hit(DrawnArena::kSlot, kBlockStep, StreamId{1});
  ASSERT_EQ(drawn.Draw(), "o # o # ooo #");
  block->pending = DrawnArena::PendingOn(StreamId{1});
  drawn.arena.Free(block);
  EXPECT_EQ(drawn.Draw(), "o # o 1 ooo #");
  EXPECT_OK(drawn.arena.Audit());
  drawn.arena.MergeSettled();
  EXPECT_EQ(drawn.Draw(), "o # 11111 #");
  EXPECT_OK(drawn.arena.Audit());
}

TEST(ArenaRoutineTest, APlaceThatIsNotReadyIsNoHit) {
  for (const char* picture : {"oo#2#", "ooo#o", "ooo.o"}) {
    DrawnArena drawn(picture);
    FollowOneBlock(drawn.arena);
    EXPECT_EQ(drawn.arena.Hit(DrawnArena::kSlot, kBlockStep, StreamId{1}), nullptr) << picture;
  }
}

}  // namespace
}  // namespace unfrag::internal
