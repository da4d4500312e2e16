#include "tests/sim/client.h"

namespace unfrag::sim {
namespace {

using Mapping = Client;

TEST_F(Mapping, GranularityBindsReservationsHandlesAndMappings) {
  Configure("granularity=8MiB");
  size_t granularity = 0;
  const CUmemAllocationProp properties = Properties();
  CU(cuMemGetAllocationGranularity(&granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  ASSERT_EQ(granularity, 4 * kPage);
  CUdeviceptr address = 0;
  CUmemGenericAllocationHandle handle = 0;
  EXPECT_BREACH(2, kInvalid, cuMemAddressReserve(&address, kPage, 0, 0, 0));
  EXPECT_BREACH(7, kInvalid, cuMemCreate(&handle, kPage, &properties, 0));
  address = Reserve(2 * granularity);
  EXPECT_BREACH(16, kInvalid, cuMemMap(address + kPage, granularity, 0, Create(granularity), 0));
}

TEST_F(Mapping, ReserveChecksItsArgumentsAndIgnoresHints) {
  CUdeviceptr address = 0;
  EXPECT_BREACH(2, kInvalid, cuMemAddressReserve(&address, 0, 0, 0, 0));
  EXPECT_BREACH(2, kInvalid, cuMemAddressReserve(&address, kPage, 3 * kPage, 0, 0));
  EXPECT_BREACH(2, kInvalid, cuMemAddressReserve(&address, kPage, 0, 0, 1));
  const CUdeviceptr hint = Reserve(kPage) + 64 * kPage;
  EXPECT_BREACH(3, kInvalid, cuMemAddressReserve(&address, kPage, 0, hint + 4096, 0));
  CU(cuMemAddressReserve(&address, kPage, 0, hint, 0));
  EXPECT_NE(address, hint);
  CU(cuMemAddressReserve(&address, kPage, kGiB, 0, 0));
  EXPECT_EQ(address % kGiB, 0U);
}

TEST_F(Mapping, AddressSpaceIsFiniteAndRecycled) {
  Configure("address_space=3GiB,max_reservation=2GiB");
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAddressReserve(&address, 3 * kGiB, 0, 0, 0), CUDA_ERROR_OUT_OF_MEMORY);
  const CUdeviceptr first = Reserve(2 * kGiB);
  EXPECT_EQ(cuMemAddressReserve(&address, 2 * kGiB, 0, 0, 0), CUDA_ERROR_OUT_OF_MEMORY);
  const CUdeviceptr second = Reserve(kPage);
  CU(cuMemAddressFree(first, 2 * kGiB));
  EXPECT_EQ(Reserve(kGiB), first);
  EXPECT_GT(Reserve(kGiB + kPage), second);
}

TEST_F(Mapping, OnlyAWholeEmptyReservationCanBeFreed) {
  const CUdeviceptr address = MapPages(2);
  EXPECT_BREACH(6, kInvalid, cuMemAddressFree(address, 2 * kPage));
  CU(cuMemUnmap(address, 2 * kPage));
  EXPECT_BREACH(6, kInvalid, cuMemAddressFree(address, kPage));
  CU(cuMemAddressFree(address, 2 * kPage));
  EXPECT_BREACH(6, kInvalid, cuMemAddressFree(address, 2 * kPage));
}

TEST_F(Mapping, CreateChecksItsProperties) {
  CUmemGenericAllocationHandle handle = 0;
  CUmemAllocationProp properties = {};
  EXPECT_BREACH(7, kInvalid, cuMemCreate(&handle, kPage, &properties, 0));
  properties = Properties(2);
  EXPECT_BREACH(7, CUDA_ERROR_INVALID_DEVICE, cuMemCreate(&handle, kPage, &properties, 0));
  properties.location = {static_cast<CUmemLocationType>(2), 0};
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  EXPECT_BREACH(10, kInvalid, cuMemCreate(&handle, kPage, &properties, 0));
  Configure("rdma=no");
  properties = Properties();
  properties.allocFlags.gpuDirectRDMACapable = 1;
  EXPECT_BREACH(12, CUDA_ERROR_INVALID_DEVICE, cuMemCreate(&handle, kPage, &properties, 0));
}

TEST_F(Mapping, CreateTakesMemoryAtOnceAndAnotherProcessCanTakeTheRest) {
  Configure("capacity=8MiB");
  const CUmemAllocationProp properties = Properties();
  Create(3 * kPage);
  size_t free = 0;
  CU(cuMemGetInfo(&free, nullptr));
  EXPECT_EQ(free, kPage);
  Configure("taken=1MiB");
  CUmemGenericAllocationHandle handle = 0;
  EXPECT_EQ(cuMemCreate(&handle, kPage, &properties, 0), CUDA_ERROR_OUT_OF_MEMORY);
  Configure("taken=0");
  CU(cuMemCreate(&handle, kPage, &properties, 0));
  Create(kPage, Properties(1));
  EXPECT_EQ(Count("physical_bytes.0"), 4 * kPage);
  EXPECT_EQ(Count("physical_bytes"), 5 * kPage);
}

TEST_F(Mapping, AdvertisedCapabilitiesCanBeRefused) {
  Configure("fabric=refused,rdma=refused");
  int advertised = 0;
  CU(cuDeviceGetAttribute(&advertised, static_cast<CUdevice_attribute>(128), 0));
  EXPECT_EQ(advertised, 1);
  CUmemAllocationProp properties = Properties();
  properties.requestedHandleTypes = static_cast<CUmemAllocationHandleType>(8);
  CUmemGenericAllocationHandle handle = 0;
  EXPECT_EQ(cuMemCreate(&handle, kPage, &properties, 0), CUDA_ERROR_NOT_PERMITTED);

  properties = Properties();
  properties.allocFlags.gpuDirectRDMACapable = 1;
  CUdeviceptr address = Reserve(kPage);
  CU(cuMemMap(address, kPage, 0, Create(kPage, properties), 0));
  EXPECT_EQ(Grant(address, kPage), CUDA_ERROR_UNKNOWN);

  Configure("vmm=refused");
  CU(cuDeviceGetAttribute(&advertised, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0));
  EXPECT_EQ(advertised, 1);
  EXPECT_EQ(cuMemAddressReserve(&address, kPage, 0, 0, 0), CUDA_ERROR_NOT_SUPPORTED);
}

TEST_F(Mapping, MemoryReturnsWithItsLastReferenceOrMapping) {
  CUmemGenericAllocationHandle handle = Create();
  const CUdeviceptr address = MapAlone(handle);
  CU(cuMemRelease(handle));
  EXPECT_BREACH(14, kInvalid, cuMemRelease(handle));
  EXPECT_BREACH(14, kInvalid, cuMemMap(Reserve(kPage), kPage, 0, handle, 0));
  CU(cuMemRetainAllocationHandle(&handle, reinterpret_cast<void*>(address + 100)));
  CU(cuMemUnmap(address, kPage));
  EXPECT_EQ(Count("physical_bytes"), kPage);
  CU(cuMemRelease(handle));
  EXPECT_EQ(Count("physical_bytes"), 0);
  EXPECT_EQ(Count("handles"), 0);
  EXPECT_EQ(Count("peak_physical_bytes"), kPage);
}

TEST_F(Mapping, AHandleMapsWholeIntoFreeReservedSpace) {
  const CUmemGenericAllocationHandle handle = Create(2 * kPage);
  const CUdeviceptr address = Reserve(4 * kPage);
  ASSERT_EQ(Reserve(kPage), address + 4 * kPage);
  EXPECT_BREACH(16, kInvalid, cuMemMap(address + kGiB, 2 * kPage, 0, handle, 0));
  EXPECT_BREACH(17, CUDA_ERROR_NOT_SUPPORTED, cuMemMap(address, kPage, 0, handle, 0));
  EXPECT_BREACH(17, CUDA_ERROR_NOT_SUPPORTED, cuMemMap(address, kPage, kPage, handle, 0));
  EXPECT_BREACH(19, kInvalid, cuMemMap(address + 3 * kPage, 2 * kPage, 0, handle, 0));
  CU(cuMemMap(address + kPage, 2 * kPage, 0, handle, 0));
  for (size_t page : {0, 1, 2}) {
    EXPECT_BREACH(18, kInvalid, cuMemMap(address + page * kPage, 2 * kPage, 0, handle, 0));
  }
}

TEST_F(Mapping, AnAliasStartsInaccessibleAndAFaultIsPermanent) {
  const CUmemGenericAllocationHandle handle = Create();
  const CUdeviceptr home = MapAlone(handle);
  const CUdeviceptr alias = Reserve(kPage);
  CU(cuMemMap(alias, kPage, 0, handle, 0));
  EXPECT_EQ(unfrag_sim_physical_address(alias + 7), unfrag_sim_physical_address(home) + 7);
  EXPECT_BREACH(20, CUDA_ERROR_ILLEGAL_ADDRESS, Read(nullptr, alias));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuMemRelease(handle), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(Mapping, AKernelThatRunsOffTheEndFaults) {
  EXPECT_BREACH(32, CUDA_ERROR_ILLEGAL_ADDRESS, Write(nullptr, UsablePages(), kPage + 1));
}

TEST_F(Mapping, AccessAndUnmapTakeWholeMappingsOfOneReservation) {
  const CUdeviceptr address = Reserve(4 * kPage);
  const CUdeviceptr neighbour = UsablePages();
  ASSERT_EQ(neighbour, address + 4 * kPage);
  CU(cuMemMap(address, 2 * kPage, 0, Create(2 * kPage), 0));
  CU(cuMemMap(address + 3 * kPage, kPage, 0, Create(), 0));

  EXPECT_BREACH(23, kInvalid, cuMemSetAccess(address, 2 * kPage, nullptr, 0));
  EXPECT_BREACH(23, kInvalid, Grant(address, 4 * kPage));
  EXPECT_BREACH(24, kInvalid, Grant(address, kPage));
  EXPECT_BREACH(24, kInvalid, Grant(neighbour - kPage, 2 * kPage));
  EXPECT_BREACH(26, kInvalid, cuMemUnmap(address + kPage, kPage));
  EXPECT_BREACH(27, kInvalid, cuMemUnmap(address, 4 * kPage));
  EXPECT_BREACH(27, kInvalid, cuMemUnmap(address + 2 * kPage, kPage));
  EXPECT_BREACH(27, kInvalid, cuMemUnmap(neighbour - kPage, 2 * kPage));
  EXPECT_EQ(Count("mappings"), 3);
}

TEST_F(Mapping, APeerNeedsItsOwnAccess) {
  const CUdeviceptr address = UsablePages();
  Configure("peers=no");
  EXPECT_BREACH(25, CUDA_ERROR_INVALID_DEVICE, Grant(address, kPage, 1));
  Configure("peers=yes");
  CU(Grant(address, kPage, 1, CU_MEM_ACCESS_FLAGS_PROT_READ));
  CU(Write(nullptr, address));
  unfrag_sim_drain();
  CU(cuCtxSetCurrent(contexts_[1]));
  CU(cuCtxEnablePeerAccess(contexts_[0], 0));
  CU(Read(nullptr, address));
  EXPECT_BREACH(20, CUDA_ERROR_ILLEGAL_ADDRESS, Write(nullptr, address));
}

TEST_F(Mapping, PointerQueriesTellAMappingFromItsReservation) {
  const CUdeviceptr address = MapPages(3);
  CUdeviceptr start = 0;
  size_t size = 0;
  CU(cuMemGetAddressRange(&start, &size, address + kPage + 1));
  EXPECT_EQ(start, address + kPage);
  EXPECT_EQ(size, kPage);
  CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                      CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  void* values[] = {&start, &size};
  CU(cuPointerGetAttributes(2, attributes, values, address + kPage + 1));
  EXPECT_EQ(start, address);
  EXPECT_EQ(size, 3 * kPage);

  const auto foreign = reinterpret_cast<CUdeviceptr>(&start);
  EXPECT_EQ(cuPointerGetAttribute(&start, attributes[0], foreign), kInvalid);
  CU(cuPointerGetAttributes(2, attributes, values, foreign));
  EXPECT_EQ(start + size, 0U);
}

TEST_F(Mapping, LegacyInterfacesRefuseVmmMemory) {
  const CUdeviceptr address = UsablePages();
  CUipcMemHandle handle;
  const unsigned on = 1;
  EXPECT_BREACH(38, kInvalid, cuIpcGetMemHandle(&handle, address));
  EXPECT_BREACH(38, CUDA_ERROR_NOT_SUPPORTED,
                cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address));
  EXPECT_EQ(cuMemFree(address), kInvalid);
}

TEST_F(Mapping, PlainAllocationsShareTheCapacityAndTheirFreeWaits) {
  Configure("capacity=6MiB");
  CUdeviceptr address = 0;
  CU(cuMemAlloc(&address, kPage + 1));
  EXPECT_EQ(Count("physical_bytes"), 2 * kPage);
  CUdeviceptr second = 0;
  EXPECT_EQ(cuMemAlloc(&second, kPage + 1), CUDA_ERROR_OUT_OF_MEMORY);
  CU(Write(NewStream(), address));
  CU(cuMemFree(address));
  EXPECT_EQ(Count("physical_bytes") + Count("pending_work"), 0);
}

}  // namespace
}  // namespace unfrag::sim
