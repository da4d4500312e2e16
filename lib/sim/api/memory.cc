// The driver API that obtains, maps and shares memory.
#include <cuda.h>

#include "lib/sim/machine/call.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
namespace unfrag::sim {
namespace {

Mapping* FindVmmMapping(Machine& machine, uint64_t address) {
  PageTable::Mappings& mappings = machine.pages.mappings();
  const auto it = FindCovering(mappings, address);
  if (it == mappings.end()) return nullptr;
  return it->second.allocation->origin == Allocation::Origin::kMemAlloc ? nullptr : &it->second;
}

// The calls outside VMM that obtain or free memory are unsafe in a capture (rule 51).
template <typename Body>
CUresult CallUnsafe(Function function, Body body) {
  return CallInContext(function, [&](Machine& machine, int device) {
    UNFRAG_SIM_TRY(machine.captures.CheckUnsafeCall());
    return body(machine, device);
  });
}

CUresult AllocatePinned(Function function, void** pointer, size_t size) {
  return CallUnsafe(function, [&](Machine& machine, int /*device*/) {
    return pointer == nullptr ? CUDA_ERROR_INVALID_VALUE : machine.pinned.Allocate(size, *pointer);
  });
}

}  // namespace

extern "C" {

CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
  return CallInContext("cuMemGetInfo", [&](Machine& machine, int device) {
    if (free != nullptr) *free = machine.physical.FreeBytes(device);
    if (total != nullptr) *total = machine.ledger.settings.capacity;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return Call("cuMemGetAllocationGranularity", [&](Machine& machine) {
    UNFRAG_SIM_TRY(machine.physical.CheckProperties(properties));
    return Store(granularity, machine.ledger.settings.granularity);
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  return Call("cuMemAddressReserve", [&](Machine& machine) {
    if (address == nullptr) return CUDA_ERROR_INVALID_VALUE;
    return machine.addresses.Reserve(size, alignment, hint, flags, *address);
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  return Call("cuMemAddressFree",
              [&](Machine& machine) { return machine.addresses.Free(address, size); });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  return Call("cuMemCreate", [&](Machine& machine) {
    if (handle == nullptr) return CUDA_ERROR_INVALID_VALUE;
    return machine.physical.Create(size, properties, flags, *handle);
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return Call("cuMemRelease", [&](Machine& machine) { return machine.physical.Release(handle); });
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return Call("cuMemMap", [&](Machine& machine) {
    return machine.addresses.Map(address, size, offset, handle, flags);
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* grants,
                        size_t count) {
  return CallOnRange("cuMemSetAccess", [&](Machine& machine, AddressSpace::Extent extent) {
    return machine.addresses.SetAccess(address, size, {grants, grants != nullptr ? count : 0},
                                       extent);
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  return CallOnRange("cuMemUnmap", [&](Machine& machine, AddressSpace::Extent extent) {
    return machine.addresses.Unmap(address, size, extent);
  });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location,
                        CUdeviceptr address) {
  return Call("cuMemGetAccess", [&](Machine& machine) {
    const Mapping* mapping = FindVmmMapping(machine, address);
    if (mapping == nullptr || location == nullptr) return CUDA_ERROR_INVALID_VALUE;
    if (!machine.ledger.settings.HasDevice(location->id)) return CUDA_ERROR_INVALID_DEVICE;
    return Store(flags, mapping->writers[location->id]   ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                        : mapping->readers[location->id] ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                                         : CU_MEM_ACCESS_FLAGS_PROT_NONE);
  });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  return Call("cuMemRetainAllocationHandle", [&](Machine& machine) {
    const Mapping* mapping = FindVmmMapping(machine, reinterpret_cast<uint64_t>(address));
    if (mapping == nullptr) return CUDA_ERROR_INVALID_VALUE;
    UNFRAG_SIM_TRY(Store(handle, mapping->allocation->handle));
    ++mapping->allocation->references;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                CUmemGenericAllocationHandle handle) {
  return Call("cuMemGetAllocationPropertiesFromHandle", [&](Machine& machine) {
    Allocation* allocation = nullptr;
    UNFRAG_SIM_TRY(machine.physical.Find(handle, allocation));
    return Store(properties, allocation->properties);
  });
}

CUresult cuMemExportToShareableHandle(void* shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return Call("cuMemExportToShareableHandle", [&](Machine& machine) {
    if (shareable == nullptr || flags != 0) return CUDA_ERROR_INVALID_VALUE;
    return machine.physical.Export(handle, type, *static_cast<int*>(shareable));
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shareable,
                                        CUmemAllocationHandleType type) {
  return Call("cuMemImportFromShareableHandle", [&](Machine& machine) {
    if (handle == nullptr) return CUDA_ERROR_INVALID_VALUE;
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
    const auto descriptor = reinterpret_cast<intptr_t>(shareable);
    if (descriptor > INT32_MAX) {
      return machine.ledger.Breach(39, "the descriptor is passed by value, not by address");
    }
    return machine.physical.Import(static_cast<int>(descriptor), *handle);
  });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* /*handle*/, CUdeviceptr address) {
  return CallInContext("cuIpcGetMemHandle", [&](Machine& machine, int /*device*/) {
    if (FindVmmMapping(machine, address) == nullptr) return CUDA_ERROR_NOT_SUPPORTED;
    return machine.ledger.Breach(38, "legacy IPC does not take VMM memory");
  });
}

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t size) {
  return CallUnsafe("cuMemAlloc", [&](Machine& machine, int device) {
    if (address == nullptr) return CUDA_ERROR_INVALID_VALUE;
    return machine.addresses.AllocatePlain(device, size, *address);
  });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return CallUnsafe("cuMemFree", [&](Machine& machine, int /*device*/) {
    if (address == 0) return CUDA_SUCCESS;
    const auto it = machine.pages.mappings().find(address);
    if (it == machine.pages.mappings().end() || FindVmmMapping(machine, address) != nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    machine.scheduler.AwaitDevice(it->second.allocation->device());
    return machine.addresses.FreePlain(address);
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned /*flags*/) {
  return AllocatePinned("cuMemHostAlloc", pointer, size);
}

CUresult cuMemAllocHost_v2(void** pointer, size_t size) {
  return AllocatePinned("cuMemAllocHost", pointer, size);
}

// Pending copies run first, to keep them off freed memory. The host is promised nothing by that.
CUresult cuMemFreeHost(void* pointer) {
  return CallUnsafe("cuMemFreeHost", [&](Machine& machine, int /*device*/) {
    if (pointer == nullptr) return CUDA_SUCCESS;
    machine.scheduler.BlockOnAll();
    return machine.pinned.Free(pointer);
  });
}

CUresult cuMemHostRegister_v2(void* pointer, size_t size, unsigned /*flags*/) {
  return CallUnsafe("cuMemHostRegister", [&](Machine& machine, int /*device*/) {
    return machine.pinned.Register(pointer, size);
  });
}

CUresult cuMemHostUnregister(void* pointer) {
  return CallUnsafe("cuMemHostUnregister", [&](Machine& machine, int /*device*/) {
    machine.scheduler.BlockOnAll();
    return machine.pinned.Unregister(pointer);
  });
}

}  // extern "C"
}  // namespace unfrag::sim
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
