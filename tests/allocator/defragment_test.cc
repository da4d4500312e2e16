// What fits, succeeds; and live memory stays put meanwhile.

#include <random>

#include "absl/strings/str_cat.h"
#include "tests/support/device_fixture.h"

namespace unfrag::test {
namespace {

using DefragmentTest = DeviceTest;

TEST_F(DefragmentTest, ALargeBlockIsBuiltFromTheGapsBetweenSurvivors) {
  Start(kGiB);
  Checkerboard(32, 32 * kMiB);
  const uint64_t creates = stats().driver.create;
  Keep(512 * kMiB);
  EXPECT_EQ(stats().driver.create, creates);
  EXPECT_GE(stats().remapped_bytes, 480 * kMiB);
  EXPECT_EQ(stats().host_waits, 0U);
}

TEST_F(DefragmentTest, SurvivorsKeepTheirPagesAndNothingIsCopied) {
  Start(kGiB);
  const std::vector<void*> survivors = Checkerboard(32, 32 * kMiB);
  const auto pages = [&] {
    std::vector<uint64_t> found;
    for (void* block : survivors) {
      for (uint64_t offset = 0; offset < 32 * kMiB; offset += 2 * kMiB) {
        found.push_back(Sim().physical_address(AddressOf(block) + offset));
      }
    }
    return found;
  };
  const std::vector<uint64_t> before = pages();
  Drop(Keep(512 * kMiB));
  EXPECT_EQ(Count("unmap"), 0U);
  EXPECT_EQ(Count("host_waits"), 0U);
  Must(allocator().Trim());
  EXPECT_EQ(pages(), before);
  EXPECT_EQ(Count("copied_bytes"), 0U);
}

TEST_F(DefragmentTest, WithRemappingOffTheSameRequestFails) {
  Start(kGiB, "remap=off");
  Checkerboard(32, 32 * kMiB);
  EXPECT_ERROR(allocator().Allocate(512 * kMiB), kResourceExhausted, "turn remapping on");
  EXPECT_EQ(stats().remapped_bytes, 0U);
}

TEST_F(DefragmentTest, ChunksSharedWithASurvivorStayWhereTheyAre) {
  Start(kGiB);
  Checkerboard(20, 50 * kMiB + 512);
  const uint64_t largest = Must(allocator().LargestAllocation());
  EXPECT_GE(largest, 320 * kMiB);  // Each gap holds two whole chunks at least.
  Keep(largest);
}

TEST_F(DefragmentTest, SmallerBlocksThatSettleInAHugeFreedOneDoNotStrandIt) {
  Start(16 * kGiB);
  Drop(Keep(11 * kGiB));
  for (int i = 0; i < 30; ++i) Keep(16 * kMiB);
  Keep(11 * kGiB);
  EXPECT_EQ(Physical(), 11 * kGiB + 480 * kMiB);
}

TEST_F(DefragmentTest, GrowingShapesDoNotRatchetTheFootprint) {
  Start(24 * kGiB);
  Stream stream = NewAttachedStream();
  const auto round = [&] {
    for (const uint64_t tenths : {48, 54, 58}) Drop(Keep(tenths * kGiB / 10, stream));
  };
  round();
  const Stats first = stats();
  for (int i = 1; i < 100; ++i) round();
  EXPECT_LT(stats().peak_physical_bytes, 58 * kGiB / 10 + 16 * kMiB);
  EXPECT_EQ(stats().misses, first.misses);
  EXPECT_EQ(stats().driver.map, first.driver.map);
}

TEST_F(DefragmentTest, FreeSmallChunksAreTradedForLargeOnesAndBack) {
  Start(64 * kMiB);
  for (int round = 0; round < 2; ++round) {
    std::vector<void*> small(128);
    for (void*& block : small) block = Keep(512 * kKiB);
    for (void* block : small) Drop(block);
    Drop(Keep(64 * kMiB));
  }
}

TEST_F(DefragmentTest, TheLastMebibytesAreUsableThoughNoLargeChunkFits) {
  Start(70 * kMiB);
  Keep(64 * kMiB);
  Keep(6 * kMiB);
  EXPECT_EQ(Must(allocator().LargestAllocation()), 0U);
}

TEST_F(DefragmentTest, TheReportedLargestSizeSucceedsAndLittleMoreDoes) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Start(kGiB + seed * (2 * kMiB));
    const Stream streams[] = {NewAttachedStream(), NewAttachedStream(), NewRawStream()};
    std::mt19937 random(seed);
    std::vector<void*> blocks(40);
    for (void*& block : blocks) {
      block = Keep(1 + random() % (random() % 3 == 0 ? kMiB : 48 * kMiB), streams[random() % 3]);
    }
    for (void* block : blocks) {
      if (random() % 3 != 0) Drop(block);
    }
    Stream stream = streams[seed % 3];
    const uint64_t largest = Must(allocator().LargestAllocation());
    EXPECT_ERROR(allocator().Allocate(largest + 48 * kMiB, stream), kResourceExhausted, "");
    Keep(largest, stream);
    StartOver();
  }
}

TEST_F(DefragmentTest, AHopelessRequestNeitherWaitsNorMovesAnything) {
  Start(kGiB);
  Checkerboard(16, 32 * kMiB, NewAttachedStream());
  Sim().reset_counters();
  EXPECT_ERROR(allocator().Allocate(900 * kMiB), kResourceExhausted, "out of memory");
  EXPECT_EQ(MemoryCalls(), 0U);
  EXPECT_EQ(Count("host_waits") + Count("stream_waits"), 0U);
  EXPECT_EQ(stats().failures, 1U);
}

TEST_F(DefragmentTest, OtherChunkSizesDefragmentToo) {
  for (const uint64_t chunk : {2 * kMiB, 6 * kMiB, 64 * kMiB}) {
    Start(16 * chunk, absl::StrCat("chunk=", chunk));
    Checkerboard(16, chunk);
    Keep(8 * chunk);
    StartOver();
  }
}

TEST_F(DefragmentTest, OtherGranularitiesDefragmentToo) {
  for (const uint64_t granularity : {64 * kKiB, 8 * kMiB, 32 * kMiB}) {
    Must(Sim().Configure(absl::StrCat("granularity=", granularity)));
    Start(512 * kMiB + granularity);
    Keep(1);
    EXPECT_EQ(Physical(), granularity);
    Checkerboard(16, 32 * kMiB);
    Keep(256 * kMiB);
    StartOver();
  }
}

TEST_F(DefragmentTest, ARemapThatLacksPageTablesFreesAChunkAndTriesAgain) {
  Must(Sim().Configure("page_tables=4KiB"));
  Start(kGiB + 4 * kKiB * 512, "chunk=2MiB");  // Room for the first mapping of each chunk alone.
  Checkerboard(32, 32 * kMiB);
  Keep(384 * kMiB);
  EXPECT_GT(stats().driver.release, 0U);
  EXPECT_LT(stats().released_bytes, 64 * kMiB);  // Half of that is the reserve.
}

}  // namespace
}  // namespace unfrag::test
