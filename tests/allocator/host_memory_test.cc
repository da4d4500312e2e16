// How much host memory an allocator may take, and what its errors advise.

#include <gmock/gmock.h>

#include <cstdlib>

#include "tests/support/device_fixture.h"
#include "unfrag/unfrag.h"

namespace unfrag::test {
namespace {

class HostMemoryTest : public DeviceTest {
 protected:
  void StartOn(const char* machine, const std::string& options) {
    Must(Sim().Configure(machine));
    Start(kGiB, options);
  }
  std::string ErrorFor(uint64_t bytes) {
    return std::string(allocator().Allocate(bytes).status().message());
  }
};

TEST_F(HostMemoryTest, TheAutomaticCapIsHalfOfWhatIsLeftSharedAmongTheRanks) {
  Sim();
  setenv("LOCAL_WORLD_SIZE", "16", 1);
  StartOn("host_capacity=64GiB", "overflow=on");
  unsetenv("LOCAL_WORLD_SIZE");
  Keep(2 * kGiB);
  EXPECT_TRUE(Mentions(ErrorFor(2 * kGiB), "its cap is 2.00 GiB"));
}

TEST_F(HostMemoryTest, AtTheCapTheErrorCountsTheHostsShareAndGivesACapThatWorks) {
  for (const bool raised : {false, true}) {
    StartOn("taken=64MiB", raised ? "overflow=4GiB" : "overflow=2GiB");
    Keep(768 * kMiB);
    Keep(1536 * kMiB);
    const std::string error = ErrorFor(768 * kMiB);
    if (raised) {
      EXPECT_EQ(error, "");
    } else {
      EXPECT_TRUE(Mentions(error, "to help: raise the cap"));
      EXPECT_TRUE(Mentions(error, "need 3.00 GiB"));
      EXPECT_TRUE(Mentions(error, "UNFRAG=overflow=4GiB"));
    }
    StartOver();
  }
}

TEST_F(HostMemoryTest, TheCapIsBlamedBeforeTheCudaContext) {
  StartOn("taken=256MiB", "overflow=64MiB");
  Keep(Must(allocator().LargestAllocation()));
  EXPECT_TRUE(Mentions(ErrorFor(128 * kMiB), "to help: raise the cap"));
}

TEST_F(HostMemoryTest, AHostThatRunsOutBelowTheCapIsBlamedInstead) {
  StartOn("", "overflow=4GiB");
  Must(Sim().Configure("host_capacity=256MiB"));
  Keep(768 * kMiB);
  const std::string error = ErrorFor(512 * kMiB);
  EXPECT_TRUE(Mentions(error, "the host has no memory left"));
  EXPECT_THAT(error, testing::Not(testing::HasSubstr("raise the cap")));
}

TEST_F(HostMemoryTest, OverflowIsNotAdvisedWhereTheHostCouldNotServeTheRequest) {
  StartOn("host_capacity=512MiB", "");
  Keep(768 * kMiB);
  EXPECT_THAT(ErrorFor(400 * kMiB), testing::Not(testing::HasSubstr("overflow")));
}

TEST_F(HostMemoryTest, ATrialThatRunsOutOfMemoryCountsOnlyOnAFullDevice) {
  const auto create = [] {
    return Allocator::Create(TestGpu().AllocatorOptions(Must(ParseOptions("overflow=1GiB"))));
  };
  Sim().fail("cuMemCreate", 1, 1, CUDA_ERROR_OUT_OF_MEMORY, 0);
  EXPECT_ERROR(create(), kUnimplemented, "cannot map host memory");
  Must(Sim().Configure("capacity=1GiB,taken=1GiB,page_tables=4KiB"));
  EXPECT_OK(create().status());
}

TEST_F(HostMemoryTest, TheAdviceOnStrandedMemoryFitsTheKindOfBlock) {
  StartOn("", "");
  std::vector<std::unique_ptr<GrowableBuffer>> buffers(400);
  for (auto& buffer : buffers) {
    buffer = Must(GrowableBuffer::Create(allocator(), 8 * kMiB));
    Must(buffer->Resize(64 * kKiB));
  }
  EXPECT_TRUE(Mentions(ErrorFor(512 * kMiB), "to help: use fewer and larger growable buffers"));
  buffers.clear();
  StartOver();

  StartOn("", "chunk=16MiB");
  std::vector<void*> temporaries(60);
  for (void*& temporary : temporaries) {
    Keep(2 * kMiB);
    temporary = Keep(14 * kMiB);
  }
  for (void* temporary : temporaries) Drop(temporary);
  EXPECT_TRUE(Mentions(ErrorFor(512 * kMiB), "lower the option chunk"));
}

}  // namespace
}  // namespace unfrag::test
