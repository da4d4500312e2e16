#include "lib/sim/memory/physical_memory.h"

#include <algorithm>
#include <utility>

namespace unfrag::sim {
namespace {

// Missing from the oldest supported headers.
constexpr int kHostLocation = 2;
constexpr unsigned kFabricHandle = 8;
constexpr unsigned kDescriptorHandle = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

// An importer's memory is charged to the exporter.
bool IsCharged(const Allocation& allocation) {
  return allocation.on_device() && allocation.origin != Allocation::Origin::kImported;
}

CUresult CheckHandleType(Support support) {
  if (support == Support::kYes) return CUDA_SUCCESS;
  return support == Support::kRefused ? CUDA_ERROR_NOT_PERMITTED : CUDA_ERROR_NOT_SUPPORTED;
}

}  // namespace

CUresult PhysicalMemory::CheckProperties(const CUmemAllocationProp* properties) {
  if (ledger_.settings.vmm == Support::kNo) return CUDA_ERROR_NOT_SUPPORTED;
  if (properties == nullptr || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
      properties->win32HandleMetaData != nullptr) {
    return ledger_.Breach(7, "the type must be PINNED and the Win32 metadata null");
  }
  const CUmemLocation& location = properties->location;
  if (static_cast<int>(location.type) == kHostLocation) {
    if (properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_NONE) return CUDA_SUCCESS;
    return ledger_.Breach(10, "host memory cannot be exportable");
  }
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
  if (size > (on_device ? FreeBytes(properties->location.id) : settings.capacity)) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  Allocation& allocation = Add(size, *properties, Allocation::Origin::kCreated);
  allocation.references = 1;
  handle = allocation.handle;
  ++ledger_.totals.create;
  return CUDA_SUCCESS;
}

Allocation* PhysicalMemory::CreatePlain(int device, uint64_t size) {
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
    if (!ledger_.settings.HasDevice(header.properties.location.id)) {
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
  return settings.capacity - std::min(settings.capacity, settings.taken + usage_[device].bytes);
}

void PhysicalMemory::ResetPeaks() {
  for (Usage& usage : usage_) usage.peak = usage.bytes;
  total_.peak = total_.bytes;
}

Allocation& PhysicalMemory::Add(uint64_t size, const CUmemAllocationProp& properties,
                                Allocation::Origin origin) {
  const uint64_t handle = UniqueNumbers(size);
  Allocation& allocation = allocations_.Add(handle, {handle, size, properties, origin});
  if (IsCharged(allocation)) {
    for (Usage* usage : {&usage_[allocation.device()], &total_}) {
      usage->bytes += size;
      usage->peak = std::max(usage->peak, usage->bytes);
    }
  }
  return allocation;
}

void PhysicalMemory::Remove(Allocation& allocation) {
  if (IsCharged(allocation)) {
    usage_[allocation.device()].bytes -= allocation.size;
    total_.bytes -= allocation.size;
  }
  if (const SharedFile* file = allocation.contents.file()) {
    by_file_identity_.erase(file->header().identity);
  }
  allocations_.Remove(allocation.handle);
}

}  // namespace unfrag::sim
