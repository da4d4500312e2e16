#include "lib/sim/memory/physical_memory.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace unfrag::sim {
namespace {

// Missing from the oldest supported headers.
constexpr unsigned kFabricHandle = 8;
constexpr unsigned kDescriptorHandle = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

// An importer's memory is charged to the exporter.
bool IsCharged(const Allocation& allocation) {
  return allocation.origin != Allocation::Origin::kImported;
}

CUresult CheckHandleType(Support support) {
  if (support == Support::kYes) return CUDA_SUCCESS;
  return support == Support::kRefused ? CUDA_ERROR_NOT_PERMITTED : CUDA_ERROR_NOT_SUPPORTED;
}

}  // namespace

CUresult PhysicalMemory::CheckHostLocation(const CUmemAllocationProp& properties) {
  const Settings& settings = ledger_.settings;
  const int type = properties.location.type;
  if (settings.driver_version < (type == kHostLocation ? 13000 : 12020)) {
    return CUDA_ERROR_INVALID_VALUE;  // Rule 67. A client can only find out by trying.
  }
  if (settings.host_chunks == Support::kNo) return CUDA_ERROR_NOT_SUPPORTED;
  if (type == kHostLocation) {
    if (properties.requestedHandleTypes == CU_MEM_HANDLE_TYPE_NONE) return CUDA_SUCCESS;
    return ledger_.Breach(10, "memory at the HOST location cannot be exportable");
  }
  const int node = properties.location.id;
  const int nodes = std::max(1, static_cast<int>(settings.numa_nodes));
  if (type == kHostNumaLocation && node >= 0 && node < nodes) return CUDA_SUCCESS;
  return ledger_.Breach(66, "a host chunk needs the location HOST_NUMA and a node that exists");
}

CUresult PhysicalMemory::CheckProperties(const CUmemAllocationProp* properties) {
  if (ledger_.settings.vmm == Support::kNo) return CUDA_ERROR_NOT_SUPPORTED;
  if (properties == nullptr || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
      properties->win32HandleMetaData != nullptr) {
    return ledger_.Breach(7, "the type must be PINNED and the Win32 metadata null");
  }
  const CUmemLocation& location = properties->location;
  const int type = location.type;
  if (type >= kHostLocation && type <= kCurrentNumaLocation) return CheckHostLocation(*properties);
  if (location.type != CU_MEM_LOCATION_TYPE_DEVICE) return ledger_.Breach(7, "bad location type");
  if (!ledger_.settings.HasDevice(location.id)) {
    return ledger_.Breach(7, absl::StrCat("no device ", location.id), CUDA_ERROR_INVALID_DEVICE);
  }
  return CUDA_SUCCESS;
}

CUresult PhysicalMemory::Create(uint64_t size, const CUmemAllocationProp* properties,
                                uint64_t flags, CUmemGenericAllocationHandle& handle) {
  const Settings& settings = ledger_.settings;
  UNFRAG_SIM_TRY(CheckProperties(properties));
  if (size == 0 || size % settings.granularity != 0 || flags != 0) {
    return ledger_.Breach(
        7, absl::StrCat("size ", size, " must be a multiple of the granularity, and flags zero"));
  }
  const unsigned types = properties->requestedHandleTypes;
  if ((types & ~(kDescriptorHandle | kFabricHandle)) != 0) return CUDA_ERROR_NOT_SUPPORTED;
  if ((types & kFabricHandle) != 0) UNFRAG_SIM_TRY(CheckHandleType(settings.fabric));
  if ((types & kDescriptorHandle) != 0) UNFRAG_SIM_TRY(CheckHandleType(settings.posix_fd));
  if (properties->allocFlags.gpuDirectRDMACapable != 0 && settings.rdma == Support::kNo) {
    return ledger_.Breach(12, "the device does not advertise RDMA", CUDA_ERROR_INVALID_DEVICE);
  }
  const bool on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  if (!on_device && settings.host_chunks == Support::kRefused) return CUDA_ERROR_INVALID_VALUE;
  if (on_device) Reclaim(properties->location.id, size);
  if (size > (on_device ? FreeBytes(properties->location.id) : FreeHostBytes())) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  Allocation& allocation = Add(size, *properties, Allocation::Origin::kCreated);
  allocation.references = 1;
  handle = allocation.handle;
  ++ledger_.totals.create;
  if (!on_device) ++ledger_.totals.host_create;
  return CUDA_SUCCESS;
}

Allocation* PhysicalMemory::CreatePlain(int device, uint64_t size) {
  Reclaim(device, size);
  const uint64_t free = FreeBytes(device);
  if (size > free) return nullptr;
  // Small allocations share pages; others get whole ones.
  size = RoundUp(size, size > kMiB ? 2 * kMiB : 512);
  if (size > free) return nullptr;
  CUmemAllocationProp properties = {};
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  return &Add(size, properties, Allocation::Origin::kMemAlloc);
}

CUresult PhysicalMemory::Find(CUmemGenericAllocationHandle handle, Allocation*& allocation) {
  allocation = allocations_.Find(handle);
  if (allocation != nullptr && allocation->references > 0) return CUDA_SUCCESS;
  return ledger_.Breach(14, absl::StrCat("handle ", Hex(handle), " is released or never existed"));
}

CUresult PhysicalMemory::Release(CUmemGenericAllocationHandle handle) {
  Allocation* allocation = nullptr;
  UNFRAG_SIM_TRY(Find(handle, allocation));
  --allocation->references;
  ++ledger_.totals.release;
  if (!allocation->on_device()) ++ledger_.totals.host_release;
  Collect(*allocation);
  return CUDA_SUCCESS;
}

CUresult PhysicalMemory::Export(CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                                int& descriptor) {
  Allocation* allocation = nullptr;
  UNFRAG_SIM_TRY(Find(handle, allocation));
  if ((allocation->properties.requestedHandleTypes & type) == 0) {
    return ledger_.Breach(39, "this handle type was not requested at creation");
  }
  if (type != kDescriptorHandle) return CUDA_ERROR_NOT_SUPPORTED;
  // Running out of descriptors must not pass for running out of device memory.
  if (allocation->contents.file() == nullptr) {
    auto file = SharedFile::Create(allocation->size, allocation->properties);
    if (!file) return CUDA_ERROR_OPERATING_SYSTEM;
    Share(*allocation, std::move(file));
  }
  descriptor = allocation->contents.file()->Export();
  return descriptor < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

CUresult PhysicalMemory::Import(int descriptor, CUmemGenericAllocationHandle& handle) {
  std::unique_ptr<SharedFile> file = SharedFile::Open(descriptor);
  if (!file) return CUDA_ERROR_INVALID_VALUE;
  const SharedFile::Header header = file->header();
  Allocation* allocation = nullptr;
  if (const auto it = by_file_identity_.find(header.identity); it != by_file_identity_.end()) {
    allocation = it->second;
    std::erase(kept_by_exports_, allocation);
  } else {
    const CUmemLocation& location = header.properties.location;
    if (location.type == CU_MEM_LOCATION_TYPE_DEVICE && !ledger_.settings.HasDevice(location.id)) {
      return CUDA_ERROR_INVALID_DEVICE;
    }
    allocation = &Add(header.size, header.properties, Allocation::Origin::kImported);
    Share(*allocation, std::move(file));
  }
  ++allocation->references;
  handle = allocation->handle;
  return CUDA_SUCCESS;
}

void PhysicalMemory::Share(Allocation& allocation, std::unique_ptr<SharedFile> file) {
  by_file_identity_[file->header().identity] = &allocation;
  allocation.contents.MoveTo(std::move(file));
}

void PhysicalMemory::Collect(Allocation& allocation) {
  if (allocation.references > 0 || allocation.mappings > 0) return;
  const SharedFile* file = allocation.contents.file();
  if (file != nullptr && IsCharged(allocation) && file->HasExports()) {
    kept_by_exports_.push_back(&allocation);
  } else {
    Remove(allocation);
  }
}

void PhysicalMemory::CollectEndedExports() {
  for (Allocation* allocation : std::exchange(kept_by_exports_, {})) Collect(*allocation);
}

uint64_t PhysicalMemory::FreeBytes(int device) {
  CollectEndedExports();
  const Settings& settings = ledger_.settings;
  const uint64_t used =
      settings.taken + settings.reclaimable + usage_[device].bytes + page_tables_[device];
  return settings.capacity - std::min(settings.capacity, used);
}

void PhysicalMemory::Reclaim(int device, uint64_t wanted) {
  uint64_t& reclaimable = ledger_.settings.reclaimable;
  if (reclaimable == 0) return;
  const uint64_t missing = wanted - std::min(wanted, FreeBytes(device));
  if (missing <= reclaimable) reclaimable -= missing;
}

uint64_t PhysicalMemory::FreeHostBytes() {
  CollectEndedExports();
  const uint64_t capacity = ledger_.settings.host_capacity;
  return capacity - std::min(capacity, host_.bytes);
}

bool PhysicalMemory::TakePageTables(int device, uint64_t bytes) {
  if (bytes > FreeBytes(device)) return false;
  page_tables_[device] += bytes;
  return true;
}

uint64_t PhysicalMemory::PageTableBytes() const {
  return std::reduce(page_tables_.begin(), page_tables_.end());
}

void PhysicalMemory::ResetPeaks() {
  for (Usage& usage : usage_) usage.peak = usage.bytes;
  total_.peak = total_.bytes;
  host_.peak = host_.bytes;
}

absl::InlinedVector<PhysicalMemory::Usage*, 2> PhysicalMemory::AccountsOf(
    const Allocation& allocation) {
  if (!IsCharged(allocation)) return {};
  if (!allocation.on_device()) return {&host_};
  return {&usage_[allocation.device()], &total_};
}

Allocation& PhysicalMemory::Add(uint64_t size, const CUmemAllocationProp& properties,
                                Allocation::Origin origin) {
  const uint64_t handle = UniqueNumbers(size);
  Allocation& allocation = allocations_.Add(handle, {handle, size, properties, origin});
  for (Usage* usage : AccountsOf(allocation)) {
    usage->bytes += size;
    usage->peak = std::max(usage->peak, usage->bytes);
  }
  return allocation;
}

void PhysicalMemory::Remove(Allocation& allocation) {
  for (Usage* usage : AccountsOf(allocation)) usage->bytes -= allocation.size;
  if (const SharedFile* file = allocation.contents.file()) {
    by_file_identity_.erase(file->header().identity);
  }
  allocations_.Remove(allocation.handle);
}

}  // namespace unfrag::sim
