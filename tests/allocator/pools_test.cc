#include "tests/support/device_fixture.h"

namespace unfrag::test {
namespace {

class PoolsTest : public DeviceTest {
 protected:
  PoolId NewPool() { return Must(allocator().CreatePool()); }
  PoolId NewPinnedPool() {
    const PoolId pool = NewPool();
    Must(allocator().PinPool(pool, Pin::kAddresses));
    return pool;
  }
};

TEST_F(PoolsTest, AnOrdinaryPoolDoesNotStrandItsOwnMemory) {
  Start(80 * kGiB);
  const PoolId pool = NewPool();
  Drop(Keep(60 * kGiB, nullptr, {.pool = pool}));
  Keep(70 * kGiB, nullptr, {.pool = pool});
  EXPECT_EQ(Physical(), 70 * kGiB);
}

TEST_F(PoolsTest, ASmallPoolTakesOneChunkEvenOnALargeDevice) {
  Start(80 * kGiB);
  for (int i = 0; i < 10; ++i) Keep(2 * kMiB, nullptr, {.pool = NewPool()});
  EXPECT_EQ(Physical(), 40 * kMiB);
}

TEST_F(PoolsTest, PoolsLendEachOtherTheirFreeChunks) {
  Start(256 * kMiB);
  const PoolId pool = NewPool();
  Checkerboard(8, 32 * kMiB);
  void* block = Keep(128 * kMiB, nullptr, {.pool = pool});
  EXPECT_EQ(Must(allocator().FindBlock(block)).pool, pool);
  Drop(block);
  Keep(128 * kMiB, NewAttachedStream());
  EXPECT_EQ(stats().driver.release, 0U);
}

TEST_F(PoolsTest, AReleasedPoolKeepsItsBlocksUntilTheyAreFreed) {
  Start(256 * kMiB);
  const PoolId pool = NewPinnedPool();
  void* block = Keep(64 * kMiB, nullptr, {.pool = pool});
  Must(allocator().ReleasePool(pool));
  Must(allocator().Trim());
  EXPECT_EQ(Physical(), 64 * kMiB);
  Drop(block);
  Must(allocator().Trim());
  EXPECT_EQ(Physical(), 0U);
  EXPECT_EQ(Must(allocator().TakeSnapshot()).pools.size(), 1U);
  EXPECT_NE(NewPool(), pool);
}

TEST_F(PoolsTest, APinnedPoolKeepsItsFreeMemoryUntilTheLastUnpin) {
  Start(256 * kMiB);
  const PoolId pool = NewPinnedPool();
  Must(allocator().PinPool(pool, Pin::kAddresses));
  Must(allocator().PinPool(pool, Pin::kRegistration));
  Drop(Keep(192 * kMiB, nullptr, {.pool = pool}));
  for (const Pin pin : {Pin::kAddresses, Pin::kAddresses, Pin::kRegistration}) {
    Must(allocator().Trim());
    EXPECT_EQ(usage().pinned_bytes, 192 * kMiB);
    EXPECT_ERROR(allocator().Allocate(128 * kMiB), kResourceExhausted, "192.00 MiB  free, pinned");
    Must(allocator().UnpinPool(pool, pin));
  }
  EXPECT_ERROR(allocator().UnpinPool(pool, Pin::kAddresses), kFailedPrecondition, "not pinned");
  Keep(256 * kMiB);
}

TEST_F(PoolsTest, APinnedPoolDoesNotMoveItsOwnChunks) {
  Start(kGiB, "slack=0");
  const AllocateOptions pinned = {.pool = NewPinnedPool()};
  void* freed = Keep(32 * kMiB, nullptr, pinned);
  Keep(32 * kMiB, nullptr, pinned);
  Drop(freed);
  Finish();
  Keep(64 * kMiB, nullptr, pinned);
  EXPECT_EQ(stats().remapped_bytes, 0U);
  EXPECT_EQ(Keep(32 * kMiB, nullptr, pinned), freed);
}

TEST_F(PoolsTest, ACheckpointIsRestoredAtItsOldAddresses) {
  for (const uint64_t bytes : {uint64_t{1000}, 20 * kMiB}) {
    Start(256 * kMiB);
    Stream stream = NewAttachedStream();
    const AllocateOptions pinned = {.pool = NewPinnedPool()};
    void* a = Keep(bytes, stream, pinned);
    Drop(Keep(bytes, stream, pinned));
    Must(allocator().Free(a));
    Must(allocator().Trim());
    Must(allocator().AllocateAt(a, bytes, stream, pinned.pool));
    EXPECT_EQ(Must(allocator().FindBlock(a)).bytes, bytes);
    EXPECT_FALSE(Overlap(Keep(bytes, stream, pinned), bytes, a, bytes));
    StartOver();
  }
}

TEST_F(PoolsTest, RestoringOnAnotherStreamWaitsForTheLastUser) {
  for (const char* options : {"", "stream_waits=off"}) {
    Start(256 * kMiB, options);
    const PoolId pool = NewPinnedPool();
    void* block = Keep(40 * kMiB, NewAttachedStream(), {.pool = pool});
    Drop(block);
    Stream stream = NewAttachedStream();
    Must(allocator().AllocateAt(Offset(block, kMiB), 20 * kMiB, stream, pool));
    patterns().Write(Offset(block, kMiB), 20 * kMiB, stream);
    StartOver();
  }
}

TEST_F(PoolsTest, OnlyAFreeRangeOfAPinnedPoolCanBeRestored) {
  Start(256 * kMiB);
  const PoolId pool = NewPool();
  void* freed = Keep(4 * kMiB, nullptr, {.pool = pool});
  void* live = Keep(4 * kMiB, nullptr, {.pool = pool});
  Drop(freed);
  const auto restore = [&](void* address, uint64_t bytes) {
    return allocator().AllocateAt(address, bytes, nullptr, pool);
  };
  EXPECT_ERROR(restore(freed, kMiB), kFailedPrecondition, "pinned");
  Must(allocator().PinPool(pool, Pin::kAddresses));
  EXPECT_ERROR(restore(live, kMiB), kInvalidArgument, "not free");
  EXPECT_ERROR(restore(freed, 4 * kMiB + 1), kInvalidArgument, "not free");
  EXPECT_ERROR(restore(Offset(live, 4 * kMiB), 64 * kGiB), kInvalidArgument, "within the pool");
  EXPECT_ERROR(restore(Offset(freed, 1), kMiB), kInvalidArgument, "no block can");
  EXPECT_ERROR(restore(freed, 0), kInvalidArgument, "no block can");
  EXPECT_ERROR(restore(freed, kUnlimited), kInvalidArgument, "no block can");
  EXPECT_ERROR(restore(Keep(kMiB), kMiB), kInvalidArgument, "not in that pool");
  EXPECT_OK(restore(freed, 4 * kMiB));
}

}  // namespace
}  // namespace unfrag::test
