#include "lib/core/policy/placement_cache.h"

#include <gtest/gtest.h>

#include <vector>

#include "tests/space/drawn_arena.h"

namespace unfrag::internal {
namespace {

// Iterations of `length_` blocks, which are all live at the end.
class PlacementCacheTest : public testing::Test {
 protected:
  static constexpr Bytes kSlot = DrawnArena::kSlot;
  enum class Cost { kNone, kGrowth, kRemap };

  void Iterate(Cost cost, size_t second_at = 1, Bytes second_size = kSlot) {
    cache_.Observe(baseline_, Range::At(DrawnArena::SlotAt(0), kSlot));
    if (cost == Cost::kGrowth) cache_.NoteMappings(kSlot, Bytes());
    if (cost == Cost::kRemap) cache_.NoteMappings(Bytes(), kSlot * remapped_chunks_);
    cache_.Observe(baseline_ + kSlot, Range::At(DrawnArena::SlotAt(second_at), second_size));
    for (int i = 2; i < length_; ++i) {
      cache_.Observe(baseline_ + kSlot * i, Range::At(DrawnArena::SlotAt(others_from_ + i), kSlot));
    }
  }

  int IterationsUntil(bool active, Cost cost) {
    int iterations = 0;
    for (; cache_.active() != active && iterations < 10'000; ++iterations) Iterate(cost);
    return iterations;
  }

  uint64_t drops_ = 0;
  PlacementCache cache_{{kSlot}, drops_};
  Bytes baseline_;
  int length_ = 20;
  int remapped_chunks_ = 1;
  size_t others_from_ = 100;  // The slots of the blocks after the second.
};

TEST_F(PlacementCacheTest, IterationsThatCostNothingAreLeftToBestFit) {
  EXPECT_EQ(IterationsUntil(true, Cost::kNone), 10'000);
}

TEST_F(PlacementCacheTest, SoAreIterationsThatAllDiffer) {
  for (uint64_t iteration = 1; iteration < 1000; ++iteration) {
    Iterate(Cost::kRemap, 1, kBlockStep * iteration);
    ASSERT_FALSE(cache_.active());
  }
}

TEST_F(PlacementCacheTest, IterationsThatKeepRemappingSoonStartIt) {
  EXPECT_LT(IterationsUntil(true, Cost::kRemap), 20);
}

TEST_F(PlacementCacheTest, GrowthGetsLongerToEndByItself) {
  const int with_remaps = IterationsUntil(true, Cost::kRemap);
  cache_.Clear();
  const int with_growth = IterationsUntil(true, Cost::kGrowth);
  EXPECT_GT(with_growth, with_remaps);
  EXPECT_TRUE(cache_.active());
}

TEST_F(PlacementCacheTest, SoDoRemapsThatAreSlightBesideTheIteration) {
  length_ = 2 * kHitsPerMapping;
  for (int iteration = 0; iteration < 20; ++iteration) Iterate(Cost::kNone);
  const int slight = IterationsUntil(true, Cost::kRemap);
  cache_.Clear();
  remapped_chunks_ = 10;
  EXPECT_LT(IterationsUntil(true, Cost::kRemap), slight);
}

TEST_F(PlacementCacheTest, ItIsDroppedWhenItsDisplacedBlocksCostMoreThanTheMappingsDid) {
  length_ = kDisplacedPerMapping * 3 / 2;
  for (const int chunks : {2, 1}) {
    remapped_chunks_ = chunks;
    cache_.Clear();
    IterationsUntil(true, Cost::kRemap);
    ++others_from_;
    Iterate(Cost::kNone);
    EXPECT_EQ(cache_.active(), chunks == 2);
  }
}

TEST_F(PlacementCacheTest, AQuietIterationThatStillLearnsPlacesDoesNotShortenThePause) {
  IterationsUntil(true, Cost::kRemap);
  int last_pause = 0;
  for (int attempt = 0; attempt < 3; ++attempt) {
    for (size_t slot = 2; cache_.active(); ++slot) Iterate(Cost::kNone, slot);
    const int pause = IterationsUntil(true, Cost::kRemap);
    EXPECT_GT(pause, 2 * std::exchange(last_pause, pause));
  }
}

TEST_F(PlacementCacheTest, ShortIterationsCountOnlyByTheirRemaps) {
  length_ = 2;
  EXPECT_EQ(IterationsUntil(true, Cost::kGrowth), 10'000);
  EXPECT_LT(IterationsUntil(true, Cost::kRemap), 20);
  for (uint64_t iteration = 1; iteration < 100; ++iteration)
    Iterate(Cost::kNone, 1, kBlockStep * iteration);
  EXPECT_TRUE(cache_.active());
}

TEST_F(PlacementCacheTest, ItIsDroppedWhenARequestKeepsGettingNewPlaces) {
  IterationsUntil(true, Cost::kRemap);
  for (size_t slot = 2; slot < 100 && cache_.active(); ++slot) Iterate(Cost::kNone, slot);
  EXPECT_FALSE(cache_.active());
}

TEST_F(PlacementCacheTest, IterationsAreFoundAboveWeightsThatStay) {
  Iterate(Cost::kGrowth);
  baseline_ = MiB(1000);
  EXPECT_LT(IterationsUntil(true, Cost::kRemap), 200);
}

TEST_F(PlacementCacheTest, ARequestKeepsItsPlacesOldestFirstAndTheirSlotsAreNeeded) {
  IterationsUntil(true, Cost::kRemap);
  for (const size_t slot : {7, 1, 4}) Iterate(Cost::kNone, slot);
  cache_.Observe(baseline_, Range::At(DrawnArena::SlotAt(0), kSlot));
  std::vector<uint64_t> slots;
  for (const PlacementCache::Place& place : cache_.PlacesFor(kSlot, kSlot)) {
    slots.push_back((place.address - DrawnArena::SlotAt(0)) / kSlot);
  }
  EXPECT_EQ(slots, (std::vector<uint64_t>{1, 7, 4}));
  EXPECT_TRUE(cache_.PlacesFor(kSlot, kSlot * 2).empty());
  EXPECT_TRUE(cache_.Needs(DrawnArena::SlotAt(7)));
  EXPECT_FALSE(cache_.Needs(DrawnArena::SlotAt(8)));
}

TEST_F(PlacementCacheTest, ItIsDroppedWhenTheIterationsChange) {
  IterationsUntil(true, Cost::kRemap);
  for (uint64_t iteration = 1; iteration <= 4; ++iteration)
    Iterate(Cost::kNone, 1, kBlockStep * iteration);
  EXPECT_FALSE(cache_.active());
  EXPECT_FALSE(cache_.Needs(DrawnArena::SlotAt(0)));
}

TEST_F(PlacementCacheTest, OneThatDoesNotPayIsTriedEverMoreSeldom) {
  int last_pause = IterationsUntil(true, Cost::kRemap);
  for (int attempt = 0; attempt < 4; ++attempt) {
    EXPECT_LT(IterationsUntil(false, Cost::kRemap), 1000);
    const int pause = IterationsUntil(true, Cost::kRemap);
    EXPECT_GT(pause, 2 * std::exchange(last_pause, pause));
  }
}

}  // namespace
}  // namespace unfrag::internal
