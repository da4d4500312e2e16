// Other libraries allocate for themselves, and the driver's free figure is not the last word.

#include "tests/support/device_fixture.h"

namespace unfrag::test {
namespace {

constexpr uint64_t kReserve = 128 * kMiB;

class ReserveTest : public DeviceTest {
 protected:
  void StartWith(const char* machine = "") {
    Must(Sim().Configure(machine));
    Start(8 * kGiB);
    stream_ = NewAttachedStream();
  }
  // Unlike the allocator's own report, this gives it no chance to catch up.
  uint64_t Unclaimed() const { return 8 * kGiB - Physical(); }

  Stream stream_ = nullptr;
};

TEST_F(ReserveTest, CachedMemoryNeverTakesIt) {
  StartWith();
  Keep(7 * kGiB, stream_);
  for (uint64_t size = 100 * kMiB; size < 880 * kMiB; size += 30 * kMiB) {
    void* block = Keep(size, size % 4 == 0 ? stream_ : NewAttachedStream());
    Keep(kMiB / 2, stream_);
    Drop(block);
    ASSERT_GE(Unclaimed(), kReserve) << size;
  }
}

TEST_F(ReserveTest, LiveBlocksMayAndItIsRestoredAtTheirFree) {
  StartWith();
  Keep(7 * kGiB, stream_);
  for (int round = 0; round < 3; ++round) {
    void* block = Must(allocator().Allocate(kGiB, stream_));
    EXPECT_EQ(Unclaimed(), 0U);
    Finish();
    Must(allocator().Free(block));
    EXPECT_EQ(Unclaimed(), kReserve);
  }
}

TEST_F(ReserveTest, OrAtTheFirstRequestAfterTheirWorkHasEnded) {
  for (const bool foreign : {false, true}) {
    StartWith();
    if (foreign) Must(allocator().AttachForeignStream(NewRawStream()));
    Keep(7 * kGiB, stream_);
    Drop(Keep(kGiB, stream_));
    EXPECT_EQ(Unclaimed(), 0U);
    EXPECT_EQ(stats().host_waits, 0U) << "a free never waits";
    Finish();
    Keep(2 * kMiB, stream_);
    EXPECT_EQ(Unclaimed(), kReserve);
    StartOver();
  }
}

TEST_F(ReserveTest, AJobThatNeedsItInEveryStepSoonStopsWaitingForIt) {
  StartWith();
  Must(allocator().AttachForeignStream(NewRawStream()));
  Keep(8 * kGiB - 100 * kMiB, stream_);
  for (int step = 0; step < 100; ++step) {
    Drop(Keep(64 * kMiB, stream_));
    Drop(Keep(kKiB, stream_));
  }
  EXPECT_LE(stats().host_waits, 10U);
}

TEST_F(ReserveTest, MemoryThatTheDriverCanTakeBackIsAskedFor) {
  StartWith("reclaimable=7GiB");
  Keep(6 * kGiB, stream_);
  EXPECT_ERROR(allocator().Allocate(3 * kGiB, stream_), kResourceExhausted, "out of memory");
}

TEST_F(ReserveTest, ARefusalOfTheLastChunkDoesNotUndoTheOthers) {
  StartWith();
  Checkerboard(4, 8 * kMiB, stream_);
  const DriverCounts before = stats().driver;
  Sim().fail("cuMemCreate", /*nth=*/200, /*count=*/1, CUDA_ERROR_OUT_OF_MEMORY, 0);
  Keep(400 * kMiB, stream_);
  EXPECT_EQ(stats().driver.create - before.create, 199U);
  EXPECT_EQ(stats().driver.release, before.release);
}

}  // namespace
}  // namespace unfrag::test
