// Jobs on devices as large as real ones, with default options.

#include <random>

#include "tests/support/device_fixture.h"
#include "unfrag/growable_buffer.h"

namespace unfrag::test {
namespace {

class RealSizesTest : public DeviceTest {
 protected:
  void StartOn(uint64_t gibibytes) {
    Sim();
    Start(gibibytes * kGiB);
    stream_ = NewAttachedStream();
  }
  void* Take(uint64_t bytes) { return Must(allocator().Allocate(bytes, stream_)); }
  uint64_t Between(uint64_t least, uint64_t most) { return least + random_() % (most - least); }

  // A cache of 1 to 10 MiB blocks, replaced at random, with a larger block now and then.
  void Churn(size_t count) {
    std::vector<void*> cache(count);
    for (size_t turn = 0; turn < 6 * count; ++turn) {
      void*& victim = cache[turn < count ? turn : random_() % count];
      Must(allocator().Free(victim));
      victim = Take(Between(kMiB, 10 * kMiB));
      if (turn % 50 == 0) Must(allocator().Free(Take(Between(20 * kMiB, 100 * kMiB))));
    }
  }

  // Returns how many chunks it created.
  uint64_t StepAndTrim(uint64_t bytes) {
    const uint64_t before = stats().driver.create;
    std::vector<void*> blocks;
    for (const uint64_t live = stats().live_bytes; stats().live_bytes < live + bytes;)
      blocks.push_back(Take(Between(2 * kMiB, 60 * kMiB)));
    for (void* block : blocks) Must(allocator().Free(block));
    Must(allocator().Trim());
    return stats().driver.create - before;
  }

  Stream stream_ = nullptr;
  std::mt19937_64 random_;
};

TEST_F(RealSizesTest, ACacheOf73GiBFitsOn80) {
  StartOn(80);
  Churn(13'500);
  EXPECT_EQ(stats().host_waits, 0U);
}

TEST_F(RealSizesTest, EarlyTrimsCostNoCapacity) {
  for (const int trims : {1, 4}) {
    StartOn(24);
    for (int trim = 0; trim < trims; ++trim) StepAndTrim(4 * kGiB);
    Churn(3'600);
    EXPECT_EQ(stats().failures, 0U);
    StartOver();
  }
}

// PyTorch's expandable segments make a handle for each 20 MiB.
TEST_F(RealSizesTest, AJobThatTrimsInEveryStepMakesFewChunksHoweverFullItsDevice) {
  struct Job {
    uint64_t device, step, most_mebibytes_per_chunk;
  };
  for (const auto [device, step, per_chunk] : {Job{80, 14, 40}, Job{24, 14, 20}, Job{24, 15, 18}}) {
    StartOn(device);
    Take(8 * kGiB + 512 * kMiB);
    for (int warm_up = 0; warm_up < 3; ++warm_up) StepAndTrim(step * kGiB);
    EXPECT_LT(StepAndTrim(step * kGiB), step * 1024 / per_chunk) << device << " " << step;
    EXPECT_LE(Physical(), stats().live_bytes);
    StartOver();
  }
}

TEST_F(RealSizesTest, GapsAmongLargeChunksAreUsedBeforeAnythingGrows) {
  StartOn(80);
  for (int step = 0; step < 3; ++step) StepAndTrim(4 * kGiB);
  std::vector<void*> blocks(200);
  for (void*& block : blocks) block = Take(16 * kMiB);
  for (size_t i = 0; i < blocks.size(); i += 2) Must(allocator().Free(blocks[i]));
  const uint64_t held = Physical();
  for (size_t i = 0; i < blocks.size(); i += 2) Take(16 * kMiB);
  EXPECT_EQ(Physical(), held);
}

TEST_F(RealSizesTest, GrowableBuffersHoldAboutTheirSize) {
  StartOn(80);
  std::vector<std::unique_ptr<GrowableBuffer>> caches(256);
  for (auto& cache : caches) {
    cache = Must(GrowableBuffer::Create(allocator(), 256 * kMiB));
    Must(cache->Resize(2000 * kKiB, stream_));
  }
  EXPECT_LE(Physical(), stats().live_bytes * 11 / 10);
}

TEST_F(RealSizesTest, WhatABufferGivesUpIsNotHeldBesideTheBlocksThatFollow) {
  StartOn(80);
  const auto buffer = Must(GrowableBuffer::Create(allocator(), 8 * kGiB));
  Must(buffer->Resize(8 * kGiB, stream_));
  Must(buffer->Resize(kMiB, stream_));
  Take(8 * kGiB);
  EXPECT_LE(Physical(), 10 * kGiB);
}

}  // namespace
}  // namespace unfrag::test
