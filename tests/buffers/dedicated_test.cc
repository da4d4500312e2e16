// Blocks for NCCL and RDMA.

#include "tests/support/device_fixture.h"
#include "unfrag/sharing.h"

namespace unfrag::test {
namespace {

class DedicatedTest : public DeviceTest {
 protected:
  static CUmemAllocationProp PropertiesOf(void* block) {
    CUmemGenericAllocationHandle handle = 0;
    MUST_CUDA(cuMemRetainAllocationHandle, &handle, block);
    CUmemAllocationProp properties = {};
    MUST_CUDA(cuMemGetAllocationPropertiesFromHandle, &properties, handle);
    MUST_CUDA(cuMemRelease, handle);
    return properties;
  }
};

TEST_F(DedicatedTest, TheHandleAtItsBaseMapsAllOfIt) {
  constexpr uint64_t kBytes = 100 * kMiB;
  Start(kGiB);
  void* block = Must(AllocateDedicated(allocator(), kBytes));
  const uint32_t seed = patterns().Write(block, kBytes, nullptr);
  EXPECT_EQ(stats().dedicated_bytes, kBytes);

  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr elsewhere = 0;
  const CUmemAccessDesc access = {PropertiesOf(block).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  MUST_CUDA(cuMemRetainAllocationHandle, &handle, block);
  MUST_CUDA(cuMemAddressReserve, &elsewhere, kBytes, 0, 0, 0);
  MUST_CUDA(cuMemMap, elsewhere, kBytes, 0, handle, 0);
  MUST_CUDA(cuMemSetAccess, elsewhere, kBytes, &access, 1);
  Patterns alias;
  alias.Expect(Offset(nullptr, elsewhere), kBytes, seed);
  alias.Verify();
  MUST_CUDA(cuMemUnmap, elsewhere, kBytes);
  MUST_CUDA(cuMemAddressFree, elsewhere, kBytes);
  MUST_CUDA(cuMemRelease, handle);
}

TEST_F(DedicatedTest, ItsPagesAreZeroedAndServeNoOtherBlock) {
  Start(kGiB);
  Drop(Keep(kMiB));
  void* block = Must(AllocateDedicated(allocator(), 160'000));
  EXPECT_EQ(AddressOf(block) % (2 * kMiB), 0U);
  EXPECT_EQ(WordAt(block), 0U);
  EXPECT_EQ(WordAt(Offset(block, 2 * kMiB - 4)), 0U);
  patterns().Write(block, 2 * kMiB, nullptr);
  for (int i = 0; i < 8; ++i) EXPECT_FALSE(Overlap(Keep(kMiB), kMiB, block, 2 * kMiB));
}

TEST_F(DedicatedTest, ItsPagesNeverMove) {
  Start(272 * kMiB);
  void* block = Must(AllocateDedicated(allocator(), 16 * kMiB));
  const uint64_t page = Sim().physical_address(AddressOf(block));
  Checkerboard(8, 32 * kMiB);
  Drop(Keep(128 * kMiB));
  Must(allocator().Trim());
  EXPECT_EQ(Sim().physical_address(AddressOf(block)), page);
}

TEST_F(DedicatedTest, ItSharesTheBudgetWithOrdinaryBlocks) {
  Start(kGiB, "budget=128MiB");
  Stream stream = NewAttachedStream();
  Drop(Keep(128 * kMiB, stream));
  void* block = Must(AllocateDedicated(allocator(), 100 * kMiB, stream, "bucket"));
  patterns().Write(block, 100 * kMiB, stream);
  EXPECT_EQ(Must(allocator().FindBlock(block)).tag, "bucket");
  for (const uint64_t bytes : {100 * kMiB, kUnlimited}) {
    EXPECT_ERROR(AllocateDedicated(allocator(), bytes), kResourceExhausted, "out of memory");
  }
  EXPECT_EQ(Must(AllocateDedicated(allocator(), 0)), nullptr);
  Drop(block);
  Keep(128 * kMiB, NewRawStream());
  EXPECT_EQ(stats().peak_physical_bytes, 128 * kMiB);
  EXPECT_EQ(stats().dedicated_bytes, 0U);
}

TEST_F(DedicatedTest, ItHasEachCapabilityThatReallyWorks) {
  constexpr int kDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  constexpr int kFabric = 0x8;  // Has no name before CUDA 12.3.
  struct Case {
    const char* machine;
    int handle_types;
    int rdma;
  };
  for (const Case& tried : {
           Case{"fabric=no", kDescriptor, 1},
           Case{"fabric=yes", kDescriptor | kFabric, 1},
           Case{"fabric=refused", kDescriptor, 1},
           Case{"rdma=no", kDescriptor, 0},
           Case{"rdma=refused,fabric=yes", kDescriptor | kFabric, 0},
           Case{"rdma=refused,fabric=refused", kDescriptor, 0},
           Case{"posix_fd=no", 0, 1},
           Case{"posix_fd=refused", 0, 1},
       }) {
    SCOPED_TRACE(tried.machine);
    Must(Sim().Configure(tried.machine));
    Start(kGiB);
    const CUmemAllocationProp properties = PropertiesOf(Must(AllocateDedicated(allocator(), kMiB)));
    EXPECT_EQ(static_cast<int>(properties.requestedHandleTypes), tried.handle_types);
    EXPECT_EQ(properties.allocFlags.gpuDirectRDMACapable, tried.rdma);
    StartOver();
  }
}

}  // namespace
}  // namespace unfrag::test
