#include "tests/sim/client.h"

namespace unfrag::sim {
namespace {

// The oldest supported headers lack these names.
constexpr int kHost = 2;
constexpr int kHostNuma = 3;
constexpr int kCurrentNode = 4;
constexpr int kNearestNode = 134;
constexpr int kHostNumaVmm = 141;
constexpr int kNoSuchAttribute = -2;

class HostChunks : public Client {
 protected:
  static CUmemAllocationProp OnHost(int type = kHostNuma, int node = 0) {
    return {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
            .location = {static_cast<CUmemLocationType>(type), node}};
  }

  static CUresult TryCreate(const CUmemAllocationProp& properties, size_t size = kPage) {
    CUmemGenericAllocationHandle handle = 0;
    return cuMemCreate(&handle, size, &properties, 0);
  }

  static int Attribute(int number) {
    int value = kNoSuchAttribute;
    cuDeviceGetAttribute(&value, static_cast<CUdevice_attribute>(number), 0);
    return value;
  }

  // A device chunk and then a host chunk, not yet accessible.
  static CUdeviceptr MapBothKinds() {
    const CUdeviceptr address = Reserve(2 * kPage);
    CU(cuMemMap(address, kPage, 0, Create(), 0));
    CU(cuMemMap(address + kPage, kPage, 0, Create(kPage, OnHost()), 0));
    return address;
  }
};

TEST_F(HostChunks, HaveACapacityAndCountersOfTheirOwn) {
  Configure("capacity=0,host_capacity=1024GiB");
  const CUmemGenericAllocationHandle all = Create(1024 * kGiB, OnHost());
  EXPECT_EQ(TryCreate(OnHost()), CUDA_ERROR_OUT_OF_MEMORY);
  const CUdeviceptr address = MapAlone(all, 1024 * kGiB);
  CU(cuMemsetD32(address, 7, 256 * kGiB));
  EXPECT_EQ(WordAt(address + 1000 * kGiB), 7U);
  EXPECT_EQ(Count("host_bytes"), 1024 * kGiB);
  EXPECT_EQ(Count("physical_bytes"), 0);

  CU(cuMemRelease(all));
  CU(cuMemUnmap(address, 1024 * kGiB));
  EXPECT_EQ(Count("host_bytes"), 0);
  EXPECT_EQ(Count("peak_host_bytes"), 1024 * kGiB);
  EXPECT_EQ(Count("host_create"), 1);
  EXPECT_EQ(Count("host_release"), 1);
}

TEST_F(HostChunks, NeedANodeThatExists) {
  Configure("numa_nodes=2");
  EXPECT_EQ(Attribute(kNearestNode), 1);
  CU(TryCreate(OnHost(kHostNuma, 1)));
  EXPECT_BREACH(66, kInvalid, TryCreate(OnHost(kCurrentNode)));
  Configure("numa_nodes=0");
  EXPECT_EQ(Attribute(kNearestNode), -1);
  for (const int node : {-1, 1}) EXPECT_BREACH(66, kInvalid, TryCreate(OnHost(kHostNuma, node)));
  CU(TryCreate(OnHost()));
}

TEST_F(HostChunks, DependOnTheDriverAndThePlatform) {
  CU(TryCreate(OnHost(kHost)));
  Configure("driver_version=12080");
  EXPECT_EQ(Attribute(kHostNumaVmm), kNoSuchAttribute);
  EXPECT_EQ(TryCreate(OnHost(kHost)), kInvalid);
  CU(TryCreate(OnHost()));
  Configure("driver_version=12010");
  EXPECT_EQ(Attribute(kNearestNode), kNoSuchAttribute);
  EXPECT_EQ(TryCreate(OnHost()), kInvalid);

  Configure("driver_version=13000,host_chunks=refused");
  EXPECT_EQ(Attribute(kHostNumaVmm), 1);
  EXPECT_EQ(TryCreate(OnHost()), kInvalid);
  Configure("host_chunks=no");
  EXPECT_EQ(Attribute(kHostNumaVmm), 0);
  EXPECT_EQ(TryCreate(OnHost()), CUDA_ERROR_NOT_SUPPORTED);
}

TEST_F(HostChunks, OnlyAKernelMayRunAcrossAJoinWithADeviceChunk) {
  const CUdeviceptr address = MapBothKinds();
  EXPECT_BREACH(75, kInvalid, Grant(address, 2 * kPage));
  CU(Grant(address, kPage));
  CU(Grant(address + kPage, kPage));
  CU(Write(nullptr, address, 2 * kPage));
  EXPECT_BREACH(80, kInvalid, cuMemsetD8(address + kPage - 1, 0, 2));

  CU(cuMemsetD32(address, 5, 1));
  CU(cuMemcpyDtoD(address + kPage, address, 4));
  EXPECT_EQ(WordAt(address + kPage), 5U);
}

TEST_F(HostChunks, AloneCanBeOpenedToTheHost) {
  const CUdeviceptr address = MapBothKinds();
  const CUmemAccessDesc grant = {OnHost().location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  EXPECT_BREACH(76, kInvalid, cuMemSetAccess(address, kPage, &grant, 1));
  CU(cuMemSetAccess(address + kPage, kPage, &grant, 1));
  EXPECT_BREACH(34, kInvalid, cuMemsetD8(address + kPage, 0, 1));
}

TEST_F(HostChunks, PassForHostMemoryOfDeviceZero) {
  Configure("numa_nodes=2,peers=no");
  const CUdeviceptr address = MapAlone(Create(kPage, OnHost(kHostNuma, 1)), kPage, /*device=*/1);
  unsigned type = 0;
  int device = -1;
  CU(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address));
  CU(cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address));
  EXPECT_EQ(type, CU_MEMORYTYPE_HOST);
  EXPECT_EQ(device, 0);
}

TEST_F(HostChunks, NeedDeviceMemoryForPageTablesAsDeviceChunksDo) {
  Configure("capacity=8MiB,page_tables=1MiB");
  const CUdeviceptr pages = MapPages(3);
  EXPECT_EQ(Grant(pages, 3 * kPage), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(Count("access"), 2);
  EXPECT_EQ(Count("page_table_bytes"), kPage);
  EXPECT_EQ(Count("physical_bytes"), 3 * kPage);
  CU(Grant(pages, 2 * kPage));

  const CUdeviceptr host = Reserve(kPage);
  CU(cuMemMap(host, kPage, 0, Create(kPage, OnHost()), 0));
  EXPECT_EQ(Grant(host, kPage), CUDA_ERROR_OUT_OF_MEMORY);
  CU(cuMemUnmap(pages, kPage));
  CU(Grant(host, kPage));
}

}  // namespace
}  // namespace unfrag::sim
