#include <unistd.h>

#include <bit>

#include "absl/strings/str_cat.h"
#include "lib/tool/doctor/probe.h"
#include "unfrag/options.h"

namespace unfrag::tool {
namespace {

constexpr uint32_t kMark = 0x600DF00D;
constexpr auto kPosixFd = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

// Missing from the oldest supported headers.
constexpr int kFabricSupported = 128;
constexpr int kFabricType = 8;

// Whether new memory of this kind keeps what is written to it.
Finding FullCycle(Rig& rig, const CUmemAllocationProp& properties) {
  const CUdeviceptr address = rig.MapAlone(rig.Create(rig.page(), properties), rig.page());
  rig.Fill(address, rig.page(), kMark, nullptr);
  return Finding::Whether(rig.Holds(address, rig.page(), kMark, nullptr));
}

Finding VmmWorks(Rig& rig) {
  if (rig.Attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) == 0) {
    return Finding::Whether(false, "not advertised");
  }
  return FullCycle(rig, rig.Properties());
}

Finding Granularity(Rig& rig) {
  return Finding::Whether(std::has_single_bit(rig.page()), FormatSize(rig.page()));
}

Finding Alignment(Rig& rig) {
  const size_t alignment = 32 * rig.page();
  rig.Reserve(rig.page());
  return Finding::Whether(rig.Reserve(alignment, alignment) % alignment == 0);
}

Finding LargeReservation(Rig& rig) {
  rig.Reserve(size_t{1} << 40);
  return {};
}

Finding Exhaustion(Rig& rig) {
  if (rig.Attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0) {
    return Finding::Untested("it would squeeze the host's memory");
  }
  size_t total = 0;
  UNFRAG_REQUIRE(rig, cuDeviceTotalMem, &total, rig.gpu().ordinal());
  const size_t too_much = (2 * total / rig.page() + 1) * rig.page();
  const CUmemAllocationProp properties = rig.Properties();
  Rig::Handle handle = 0;
  const CUresult result = UNFRAG_ATTEMPT(rig, cuMemCreate, &handle, too_much, &properties, 0);
  if (result == CUDA_SUCCESS) {
    rig.Adopt(handle);
    return Finding::Untested("the driver oversubscribes");
  }
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return Finding::Whether(false, rig.ErrorName(result));
  return FullCycle(rig, properties);
}

Finding Fabric(Rig& rig) {
  if (rig.Attribute(kFabricSupported) == 0) return Finding::Whether(false, "not advertised");
  CUmemAllocationProp properties = rig.Properties();
  properties.requestedHandleTypes = static_cast<CUmemAllocationHandleType>(kFabricType | kPosixFd);
  return FullCycle(rig, properties);
}

Finding Rdma(Rig& rig) {
  if (rig.Attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) == 0) {
    return Finding::Whether(false, "not advertised");
  }
  CUmemAllocationProp properties = rig.Properties();
  properties.allocFlags.gpuDirectRDMACapable = 1;
  return FullCycle(rig, properties);
}

Finding ReleaseWhileMapped(Rig& rig) {
  const Rig::Handle handle = rig.Create(rig.page());
  const CUdeviceptr address = rig.MapAlone(handle, rig.page());
  rig.Release(handle);
  rig.Fill(address, rig.page(), kMark, nullptr);
  return Finding::Whether(rig.Holds(address, rig.page(), kMark, nullptr));
}

Finding RetainFromAddress(Rig& rig) {
  const CUdeviceptr address = rig.MapPages(1);
  rig.Fill(address, rig.page(), kMark, nullptr);
  Rig::Handle handle = 0;
  UNFRAG_REQUIRE(rig, cuMemRetainAllocationHandle, &handle, reinterpret_cast<void*>(address + 512));
  const CUdeviceptr alias = rig.MapAlone(rig.Adopt(handle), rig.page());
  return Finding::Whether(rig.Holds(alias, rig.page(), kMark, nullptr));
}

Finding PartialMap(Rig& rig) {
  const CUdeviceptr address = rig.Reserve(2 * rig.page());
  return Finding::Refused(rig, rig.TryMap(address, rig.page(), rig.Create(2 * rig.page())));
}

Finding OverMap(Rig& rig) {
  const CUdeviceptr address = rig.MapPages(1);
  return Finding::Refused(rig, rig.TryMap(address, rig.page(), rig.Create(rig.page())));
}

Finding AliasStartsClosed(Rig& rig) {
  const Rig::Handle handle = rig.Create(rig.page());
  rig.MapAlone(handle, rig.page());
  const CUdeviceptr alias = rig.Reserve(rig.page());
  rig.Map(alias, rig.page(), handle);
  const CUmemLocation location = rig.Properties().location;
  unsigned long long flags = 0;
  const CUresult result = UNFRAG_ATTEMPT(rig, cuMemGetAccess, &flags, &location, alias);
  return Finding::Whether(result != CUDA_SUCCESS || flags == CU_MEM_ACCESS_FLAGS_PROT_NONE);
}

Finding AliasOutlivesOriginal(Rig& rig) {
  const Rig::Handle handle = rig.Create(rig.page());
  const CUdeviceptr original = rig.MapAlone(handle, rig.page());
  const CUdeviceptr alias = rig.MapAlone(handle, rig.page());
  rig.Fill(original, rig.page(), kMark, nullptr);
  rig.Await(nullptr);
  rig.Unmap(original, rig.page());
  return Finding::Whether(rig.Holds(alias, rig.page(), kMark, nullptr));
}

Finding SpanMappings(Rig& rig) {
  const CUdeviceptr address = rig.MapPages(3);
  rig.Fill(address, 3 * rig.page(), kMark, nullptr);
  return Finding::Whether(rig.Holds(address, 3 * rig.page(), kMark, nullptr));
}

Finding GrantSeveral(Rig& rig) {
  rig.MapPages(3);
  return {};
}

Finding PartialGrant(Rig& rig) {
  const CUdeviceptr address = rig.Reserve(2 * rig.page());
  rig.Map(address, 2 * rig.page(), rig.Create(2 * rig.page()));
  return Finding::Refused(rig, rig.TryGrant(address, rig.page()));
}

Finding PeerGrant(Rig& rig) {
  int devices = 0;
  UNFRAG_REQUIRE(rig, cuDeviceGetCount, &devices);
  for (int peer = 0; peer < devices; ++peer) {
    int reaches = 0;
    if (peer == rig.gpu().ordinal()) continue;
    UNFRAG_REQUIRE(rig, cuDeviceCanAccessPeer, &reaches, peer, rig.gpu().ordinal());
    if (reaches == 0) continue;
    const CUdeviceptr address = rig.MapPages(1);
    const CUmemAccessDesc grant = {{CU_MEM_LOCATION_TYPE_DEVICE, peer},
                                   CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    UNFRAG_REQUIRE(rig, cuMemSetAccess, address, rig.page(), &grant, 1);
    rig.Fill(address, rig.page(), kMark, nullptr);
    return Finding::Whether(rig.Holds(address, rig.page(), kMark, nullptr),
                            absl::StrCat("GPU ", peer));
  }
  return Finding::Untested("no peer");
}

Finding UnmapSeveral(Rig& rig) {
  const CUdeviceptr address = rig.MapPages(3);
  rig.Unmap(address, 3 * rig.page());
  rig.Map(address + rig.page(), rig.page(), rig.Create(rig.page()));
  return {};
}

Finding UnmapHole(Rig& rig) {
  const CUdeviceptr address = rig.MapPages(3);
  rig.Unmap(address + rig.page(), rig.page());
  return Finding::Refused(rig, rig.TryUnmap(address, 3 * rig.page()));
}

Finding AddressRange(Rig& rig) {
  const CUdeviceptr second = rig.MapPages(3) + rig.page();
  CUdeviceptr start = 0;
  size_t bytes = 0;
  UNFRAG_REQUIRE(rig, cuMemGetAddressRange, &start, &bytes, second + 512);
  return Finding::Whether(start == second && bytes == rig.page());
}

Finding ExportAndImport(Rig& rig) {
  CUmemAllocationProp properties = rig.Properties();
  properties.requestedHandleTypes = kPosixFd;
  const Rig::Handle handle = rig.Create(rig.page(), properties);
  rig.Fill(rig.MapAlone(handle, rig.page()), rig.page(), kMark, nullptr);
  int descriptor = -1;
  if (UNFRAG_REQUIRE(rig, cuMemExportToShareableHandle, &descriptor, handle, kPosixFd, 0)) {
    rig.AtEnd([descriptor] { close(descriptor); });
  }
  Rig::Handle imported = 0;
  UNFRAG_REQUIRE(rig, cuMemImportFromShareableHandle, &imported,
                 reinterpret_cast<void*>(intptr_t{descriptor}), kPosixFd);
  const CUdeviceptr alias = rig.MapAlone(rig.Adopt(imported), rig.page());
  return Finding::Whether(rig.Holds(alias, rig.page(), kMark, nullptr));
}

Finding NoContext(Rig& rig) {
  UNFRAG_REQUIRE(rig, cuCtxSetCurrent, nullptr);
  const Rig::Handle handle = rig.Create(rig.page());
  rig.Unmap(rig.MapAlone(handle, rig.page()), rig.page());
  rig.Release(handle);
  return {};
}

}  // namespace

std::span<const Probe> MemoryProbes() {
  using enum Probe::Role;
  static constexpr Probe kProbes[] = {
      {1, kNeeded, "the granularity is a power of two", Granularity},
      {2, kNeeded, "a reservation is aligned as asked", Alignment},
      {8, kNeeded, "running out of memory is recoverable", Exhaustion},
      {11, kFeature, "FABRIC handles can be made", Fabric},
      {12, kFeature, "RDMA-capable memory works", Rdma},
      {13, kNeeded, "a mapping keeps a released handle's memory", ReleaseWhileMapped},
      {14, kFeature, "a mapped address yields its handle", RetainFromAddress},
      {17, kAssumed, "mapping part of a handle is refused", PartialMap},
      {18, kAssumed, "mapping over a mapping is refused", OverMap},
      {20, kAssumed, "an alias starts with no access", AliasStartsClosed},
      {21, kNeeded, "an alias outlives the first mapping", AliasOutlivesOriginal},
      {23, kNeeded, "one call grants access to several mappings", GrantSeveral},
      {24, kAssumed, "access to part of a mapping is refused", PartialGrant},
      {25, kFeature, "a peer's access leaves the owner's alone", PeerGrant},
      {26, kNeeded, "one call unmaps several, for reuse", UnmapSeveral},
      {27, kAssumed, "unmapping over a hole is refused", UnmapHole, /*simulator_is_stricter=*/true},
      {33, kNeeded, "memsets and copies span mappings", SpanMappings},
      {36, kAssumed, "an address's range is one mapping", AddressRange},
      {39, kFeature, "memory can be exported and imported", ExportAndImport},
      {42, kAssumed, "mapping needs no current context", NoContext},
      {59, kFeature, "1 TiB of addresses can be reserved", LargeReservation},
      {60, kNeeded, "reserve, create, map and access work", VmmWorks},
  };
  return kProbes;
}

}  // namespace unfrag::tool
