// A peak larger than the device is served from host memory.

#include <gmock/gmock.h>

#include "tests/support/device_fixture.h"
#include "unfrag/unfrag.h"

namespace unfrag::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class OverflowTest : public DeviceTest {
 protected:
  // With 768 MiB live.
  void* StartNearlyFull(const std::string& options = "overflow=1GiB") {
    Sim();  // On a GPU, the doctor tries host chunks first, in a process of its own.
    Start(kGiB, options);
    stream_ = NewAttachedStream();
    return Keep(768 * kMiB, stream_);
  }
  bool OnHost(void* block) { return Must(allocator().FindBlock(block)).overflowed; }
  std::string Refusal(uint64_t bytes, const AllocateOptions& options = {}) {
    const absl::Status status = allocator().Allocate(bytes, stream_, options).status();
    EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
    return std::string(status.message());
  }
  // Frees as much as the device holds, `times` over, without overflowing.
  void Work(int times) {
    for (int i = 0; i < times * 8; ++i) {
      Must(allocator().Free(Must(allocator().Allocate(128 * kMiB, stream_))));
      Finish();
    }
  }

  Stream stream_ = nullptr;
};

TEST_F(OverflowTest, ABlockThatDoesNotFitLiesOnTheHostAndIsShownEverywhere) {
  EXPECT_FALSE(OnHost(StartNearlyFull("overflow=1GiB,history=100")));
  void* block = Keep(512 * kMiB, stream_);
  EXPECT_TRUE(OnHost(block));
  EXPECT_EQ(Count("host_bytes"), 512 * kMiB);
  EXPECT_EQ(stats().physical_bytes, 768 * kMiB);
  EXPECT_EQ(usage().live_bytes, 768 * kMiB);
  for (const auto field : {&Stats::overflow_bytes, &Stats::peak_overflow_bytes,
                           &Stats::overflow_live_bytes, &Stats::overflowed_bytes}) {
    EXPECT_EQ(stats().*field, 512 * kMiB);
  }
  EXPECT_THAT(Must(allocator().Summary()), HasSubstr("Overflowed: 512.00 MiB"));
  const Event event = allocator().History().end()[-2];
  EXPECT_TRUE(event.kind == Event::Kind::kOverflow && event.address == AddressOf(block));
  EXPECT_TRUE(Must(allocator().TakeSnapshot()).pools[0].regions.back().overflow);
}

TEST_F(OverflowTest, ItIsOffByDefaultAndTheErrorNamesIt) {
  StartNearlyFull("");
  EXPECT_THAT(Refusal(512 * kMiB), HasSubstr("UNFRAG=overflow=on"));
  EXPECT_EQ(Count("host_create"), 0U);
}

TEST_F(OverflowTest, RemappingAndWaitingComeFirst) {
  Sim();
  Start(kGiB, "overflow=1GiB");
  Checkerboard(14, 64 * kMiB, NewAttachedStream());
  EXPECT_FALSE(OnHost(Keep(448 * kMiB, NewAttachedStream())));
  EXPECT_FALSE(OnHost(Keep(Must(allocator().LargestAllocation()))));
}

TEST_F(OverflowTest, AFreeHostBlockIsNotUsedWhileTheDeviceHasRoom) {
  void* weights = StartNearlyFull();
  Drop(Keep(512 * kMiB, stream_));
  Drop(weights);
  EXPECT_FALSE(OnHost(Keep(512 * kMiB, stream_)));
}

TEST_F(OverflowTest, AJobThatFitsNeverOverflowsHoweverLittleIsLeft) {
  StartNearlyFull();
  EXPECT_FALSE(OnHost(Keep(254 * kMiB, stream_)));
  EXPECT_FALSE(OnHost(Keep(kMiB, stream_)));
}

TEST_F(OverflowTest, OnceAJobHasOverflowedSmallBlocksDoTooAndTheReserveStaysFree) {
  StartNearlyFull();
  ASSERT_TRUE(OnHost(Keep(300 * kMiB, stream_)));
  for (int i = 0; i < 600; ++i) Keep(kMiB / 2, stream_);
  EXPECT_TRUE(OnHost(Keep(kMiB / 2, stream_)));
  EXPECT_EQ(usage().unclaimed_bytes, 32 * kMiB);
}

TEST_F(OverflowTest, ABlockMayBeAskedForOnTheHost) {
  StartNearlyFull();
  EXPECT_TRUE(OnHost(Keep(8 * kMiB, stream_, {.on_host = true})));
  EXPECT_EQ(stats().overflowed_bytes, 0U);
  EXPECT_THAT(Refusal(kGiB, {.on_host = true}), HasSubstr("cap"));
}

TEST_F(OverflowTest, ACapThatHasNoRoomForALargeChunkCountsAsReached) {
  StartNearlyFull("overflow=16394MiB");
  Must(allocator().Allocate(16 * kGiB, stream_, {.on_host = true}));
  EXPECT_THAT(Refusal(4 * kMiB, {.on_host = true}), HasSubstr("its cap is reached"));
}

TEST_F(OverflowTest, PastTheCapTheErrorSaysSoAndTheReserveIsUsed) {
  StartNearlyFull("overflow=300MiB");
  Keep(300 * kMiB, stream_);
  EXPECT_THAT(Refusal(300 * kMiB), HasSubstr("its cap is reached"));
  EXPECT_FALSE(OnHost(Keep(256 * kMiB, stream_)));
  EXPECT_EQ(Count("peak_host_bytes"), 300 * kMiB);
}

TEST_F(OverflowTest, HostChunksAreKeptWhileItRecursAndGoBackWhenItStops) {
  StartNearlyFull();
  for (int peak = 0; peak < 10; ++peak) {
    Drop(Keep(512 * kMiB, stream_));
    Work(8);
  }
  EXPECT_EQ(Count("host_release"), 0U);
  Work(100);
  EXPECT_EQ(Count("host_bytes"), 0U);
}

TEST_F(OverflowTest, ATrimGivesHostChunksBack) {
  StartNearlyFull();
  Drop(Keep(512 * kMiB, stream_));
  Must(allocator().Trim(kGiB));
  EXPECT_EQ(Count("host_bytes") + stats().overflow_bytes, 0U);
}

TEST_F(OverflowTest, AHostBlockPassesToAnotherStreamOnlyAfterItsWork) {
  StartNearlyFull("overflow=512MiB");
  for (int i = 0; i < 3; ++i) Drop(Keep(512 * kMiB, NewAttachedStream()));
  EXPECT_EQ(stats().stream_waits, 2U);
}

TEST_F(OverflowTest, AScopeSuspendsIt) {
  StartNearlyFull();
  {
    const NoOverflowScope scope;
    EXPECT_THAT(Refusal(512 * kMiB), HasSubstr("suspended"));
  }
  EXPECT_TRUE(OnHost(Keep(512 * kMiB, stream_)));
}

TEST_F(OverflowTest, GraphsRegisteredPoolsAndBuffersNeverOverflow) {
  StartNearlyFull();
  const PoolId pool = Must(allocator().CreatePool());
  Must(allocator().PinPool(pool, Pin::kRegistration));
  EXPECT_THAT(Refusal(512 * kMiB, {.pool = pool}), Not(HasSubstr("overflow=")));
  BeginCapture(stream_, Must(allocator().CreatePool()));
  Refusal(512 * kMiB);
  EndCapture(stream_);
  EXPECT_ERROR(AllocateDedicated(allocator(), 512 * kMiB), kResourceExhausted, "");
  EXPECT_ERROR(Must(GrowableBuffer::Create(allocator(), kGiB))->Resize(512 * kMiB),
               kResourceExhausted, "");
  EXPECT_EQ(Count("host_create"), 0U);
}

TEST_F(OverflowTest, AnOverflowedBlockIsNeitherExportedNorRegistered) {
  StartNearlyFull();
  const PoolId pool = Must(allocator().CreatePool());
  void* block = Keep(512 * kMiB, stream_, {.pool = pool});
  EXPECT_ERROR(Export(allocator(), block, /*socket=*/-1), kFailedPrecondition, "overflowed");
  EXPECT_ERROR(allocator().PinPool(pool, Pin::kRegistration), kFailedPrecondition, "overflowed");
  Drop(block);
  EXPECT_OK(allocator().PinPool(pool, Pin::kRegistration));
}

TEST_F(OverflowTest, WhatTheHostCannotGiveIsRefusedAtCreation) {
  const auto create = [&](const char* machine) {
    Sim().reset();
    Must(Sim().Configure(machine));
    return Allocator::Create(TestGpu().AllocatorOptions(Must(ParseOptions("overflow=8GiB"))));
  };
  EXPECT_ERROR(create("host_capacity=4GiB"), kInvalidArgument,
               "8.00 GiB is more than the 4.00 GiB");
  for (const char* machine : {"host_chunks=no", "host_chunks=refused", "driver_version=12000"}) {
    EXPECT_ERROR(create(machine), kUnimplemented, "cannot map host memory");
  }
  EXPECT_OK(create("numa_nodes=0").status());
}

}  // namespace
}  // namespace unfrag::test
