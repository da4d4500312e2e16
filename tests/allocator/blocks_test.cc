// Allocating and freeing one block, and every way of asking for it wrongly.

#include <cmath>
#include <random>

#include "tests/support/device_fixture.h"

namespace unfrag::test {
namespace {

using BlocksTest = DeviceTest;

TEST_F(BlocksTest, CreatingAnAllocatorTakesNoMemory) {
  Start(kGiB);
  EXPECT_EQ(Physical(), 0U);
  EXPECT_EQ(stats().address_bytes, 0U);
}

TEST_F(BlocksTest, BlocksOfAwkwardSizesAreAlignedAndApart) {
  Start(kGiB);
  uint64_t live = 0;
  for (const uint64_t edge : {uint64_t{2}, uint64_t{512}, kMiB, 2 * kMiB, 16 * kMiB, 48 * kMiB}) {
    for (const uint64_t bytes : {edge - 1, edge, edge + 1}) {
      void* block = Keep(bytes);
      EXPECT_EQ(AddressOf(block) % 512, 0U);
      EXPECT_EQ(Must(allocator().FindBlock(block)).bytes, bytes);
      live += bytes;
    }
  }
  EXPECT_EQ(stats().live_bytes, live);
  EXPECT_EQ(stats().live_blocks, 18U);
}

TEST_F(BlocksTest, EveryAlignmentUpToAGibibyteIsHonouredWithoutBackingThePadding) {
  Start(kGiB);
  for (uint64_t alignment = 1; alignment <= kGiB; alignment *= 2) {
    Keep(700);  // Leaves the next free address badly aligned.
    for (const uint64_t bytes : {uint64_t{100}, 3 * kMiB}) {
      EXPECT_EQ(AddressOf(Keep(bytes, nullptr, {.alignment = alignment})) % alignment, 0U);
    }
  }
  EXPECT_LT(Physical(), 512 * kMiB);
}

TEST_F(BlocksTest, ItsOwnStreamGetsAFreedBlockBackAtOnce) {
  Start(kGiB);
  for (Stream stream : {NewAttachedStream(), NewRawStream()}) {
    for (const uint64_t bytes : {kKiB, 20 * kMiB}) {
      void* block = Keep(bytes, stream);
      Keep(bytes, stream);
      const uint64_t misses = stats().misses;
      Drop(block);
      EXPECT_EQ(Keep(bytes, stream), block);
      EXPECT_EQ(stats().misses, misses);
    }
  }
}

TEST_F(BlocksTest, TheBestFitIsTaken) {
  Start(kGiB);
  std::vector<void*> gaps;
  for (const uint64_t bytes : {40 * kMiB, 10 * kMiB, 20 * kMiB}) {
    gaps.push_back(Keep(bytes));
    Keep(2 * kMiB);
  }
  for (void* gap : gaps) Drop(gap);
  EXPECT_EQ(Keep(18 * kMiB), gaps[2]);
  EXPECT_EQ(Keep(9 * kMiB), gaps[1]);
}

TEST_F(BlocksTest, FreeNeighboursMergeWhateverTheOrderOfTheirFrees) {
  Start(kGiB);
  std::vector<void*> blocks(32);
  for (void*& block : blocks) block = Keep(4 * kMiB);
  std::shuffle(blocks.begin(), blocks.end(), std::mt19937(1));
  for (void* block : blocks) Drop(block);
  const uint64_t maps = stats().driver.map;
  Keep(128 * kMiB);
  EXPECT_EQ(stats().driver.map, maps);
}

TEST_F(BlocksTest, SmallBlocksPinNoLargeChunk) {
  Start(kGiB);
  void* large = Keep(20 * kMiB);
  Keep(kKiB);
  Drop(large);
  Must(allocator().Trim());
  EXPECT_EQ(Physical(), 2 * kMiB);
  EXPECT_EQ(stats().small_chunk_bytes, 2 * kMiB);
}

TEST_F(BlocksTest, ASyncBlockIsReadyForAnyStream) {
  Start(64 * kMiB);
  Drop(Keep(64 * kMiB, NewAttachedStream()));
  void* block = Must(allocator().AllocateSync(64 * kMiB));
  patterns().Write(block, 64 * kMiB, NewRawStream());
}

TEST_F(BlocksTest, FreeSyncWaitsForStreamsThatTheAllocatorNeverSaw) {
  Start(64 * kMiB);
  Stream unknown = NewRawStream();
  for (const bool by_name : {true, false}) {
    void* block = Must(allocator().AllocateSync(64 * kMiB));
    patterns().Write(block, 64 * kMiB, unknown);
    patterns().Read(block, unknown);
    patterns().Forget(block);
    Must(by_name ? allocator().FreeSync(block) : allocator().Free(block));
    EXPECT_EQ(TRY_CUDA(cuStreamQuery, unknown), CUDA_SUCCESS);
  }
  Keep(64 * kMiB, NewAttachedStream());
}

// Each test ends by showing that a bystander is intact and that the next calls work.
class BadInputTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    Start(kGiB);
    bystander_ = Keep(5 * kMiB);
  }
  void TearDown() override {
    if (bystander_ != nullptr) {
      EXPECT_EQ(stats().live_bytes, 5 * kMiB);
      Drop(Keep(5 * kMiB));
    }
    DeviceTest::TearDown();
  }

  void* bystander_ = nullptr;
};

TEST_F(BadInputTest, ZeroBytesGiveNullAndNullIsIgnored) {
  EXPECT_EQ(Must(allocator().Allocate(0)), nullptr);
  EXPECT_EQ(Must(allocator().AllocateSync(0)), nullptr);
  EXPECT_OK(allocator().Free(nullptr));
  EXPECT_OK(allocator().Free(nullptr, NewRawStream()));
  EXPECT_OK(allocator().FreeSync(nullptr));
  EXPECT_OK(allocator().RecordUse(nullptr, nullptr));
}

TEST_F(BadInputTest, HugeSizesDoNotWrapAround) {
  const uint64_t physical = Physical();
  for (Stream stream : {NewAttachedStream(), NewRawStream()}) {
    for (const uint64_t bytes : {kUnlimited, kUnlimited - 510, kUnlimited - 511, kUnlimited - kGiB,
                                 uint64_t{1} << 63, (uint64_t{1} << 47) + 1, uint64_t{1} << 47}) {
      for (const size_t alignment : {size_t{512}, size_t{kGiB}}) {
        EXPECT_ERROR(allocator().Allocate(bytes, stream, {.alignment = alignment}),
                     kResourceExhausted, "more than the whole device");
      }
      EXPECT_ERROR(allocator().Reserve(bytes), kResourceExhausted, "out of memory");
    }
  }
  EXPECT_EQ(Physical(), physical);
}

TEST_F(BadInputTest, AnAlignmentMustBeAModestPowerOfTwo) {
  for (const size_t alignment : {size_t{0}, size_t{3}, size_t{768}, size_t{2} << 30, ~size_t{0}}) {
    EXPECT_ERROR(allocator().Allocate(kKiB, nullptr, {.alignment = alignment}), kInvalidArgument,
                 "alignment");
  }
}

TEST_F(BadInputTest, ASecondFreeIsRefused) {
  for (Stream stream : {NewAttachedStream(), NewRawStream()}) {
    void* block = Keep(kMiB, stream);
    Drop(block);
    EXPECT_ERROR(allocator().Free(block), kInvalidArgument, "freed already");
    EXPECT_ERROR(allocator().Free(block, stream), kInvalidArgument, "freed already");
    EXPECT_ERROR(allocator().FreeSync(block), kInvalidArgument, "freed already");
    EXPECT_ERROR(allocator().RecordUse(block, stream), kInvalidArgument, "freed already");
  }
}

TEST_F(BadInputTest, AnInteriorPointerIsRefused) {
  for (const uint64_t offset : {uint64_t{1}, uint64_t{512}, 5 * kMiB - 1}) {
    void* inside = Offset(bystander_, offset);
    EXPECT_ERROR(allocator().Free(inside), kInvalidArgument, "inside the block");
    EXPECT_ERROR(allocator().RecordUse(inside, nullptr), kInvalidArgument, "inside the block");
    EXPECT_ERROR(allocator().FindBlock(inside), kInvalidArgument, "inside the block");
  }
}

TEST_F(BadInputTest, AForeignPointerIsRefused) {
  const auto other = Must(Allocator::Create(TestGpu().AllocatorOptions()));
  int on_the_stack = 0;
  for (void* foreign : {static_cast<void*>(&on_the_stack), Must(other->Allocate(kMiB)),
                        Offset(nullptr, 1), Offset(nullptr, kUnlimited)}) {
    EXPECT_ERROR(allocator().Free(foreign), kInvalidArgument, "not a live block of this");
    EXPECT_ERROR(allocator().FreeSync(foreign), kInvalidArgument, "not a live block of this");
  }
}

TEST_F(BadInputTest, AnUnknownOrReleasedPoolIsRefused) {
  const PoolId released = Must(allocator().CreatePool());
  Must(allocator().ReleasePool(released));
  for (const PoolId pool : {released, PoolId{999}}) {
    EXPECT_ERROR(allocator().Allocate(kMiB, nullptr, {.pool = pool}), kInvalidArgument, "pool");
    EXPECT_ERROR(allocator().ReleasePool(pool), kInvalidArgument, "pool");
    EXPECT_ERROR(allocator().PinPool(pool, Pin::kAddresses), kInvalidArgument, "pool");
  }
  EXPECT_ERROR(allocator().ReleasePool(PoolId::kDefault), kInvalidArgument, "default pool");
  EXPECT_ERROR(allocator().PinPool(PoolId::kDefault, Pin::kAddresses), kInvalidArgument,
               "default pool");
}

TEST_F(BadInputTest, ABadOptionIsNamed) {
  const auto create = [](const Options& options) {
    return Allocator::Create(TestGpu().AllocatorOptions(options));
  };
  EXPECT_ERROR(create({.chunk_bytes = 0}), kInvalidArgument, "option chunk");
  EXPECT_ERROR(create({.chunk_bytes = kUnlimited}), kInvalidArgument, "option chunk");
  EXPECT_ERROR(create({.slack = -1}), kInvalidArgument, "option slack");
  EXPECT_ERROR(create({.slack = NAN}), kInvalidArgument, "option slack");
  EXPECT_ERROR(create({.wait_slack = NAN}), kInvalidArgument, "option wait_slack");
  EXPECT_ERROR(create({.reuse = static_cast<Reuse>(7)}), kInvalidArgument, "option reuse");
  EXPECT_ERROR(create({.trace_path = "/dev/null/trace.csv"}), kInvalidArgument, "trace.csv");
  EXPECT_ERROR(Allocator::Create({.device = -1}), kInvalidArgument, "option device");
}

using FreedBlockTest = DeviceTest;

TEST_F(FreedBlockTest, EveryCallKnowsAtOnceThatItIsFree) {
  Start(8 * kMiB);
  Stream stream = NewAttachedStream();
  Drop(Keep(8 * kMiB, stream));
  const auto allocate_and_free = [&](uint64_t bytes) {
    void* block = Keep(bytes, stream);
    Drop(block);
    return block;
  };
  EXPECT_ERROR(allocator().Free(allocate_and_free(4 * kMiB)), kInvalidArgument, "freed already");
  allocate_and_free(4 * kMiB);
  EXPECT_EQ(stats().live_blocks + stats().live_bytes, 0U);
  allocate_and_free(4 * kMiB);
  void* again = Keep(4 * kMiB - 1, stream);
  EXPECT_EQ(stats().live_bytes, 4 * kMiB - 1);
  Drop(again);
  allocate_and_free(4 * kMiB);
  allocate_and_free(8 * kMiB);
  Keep(8 * kMiB, NewAttachedStream());
}

}  // namespace
}  // namespace unfrag::test
