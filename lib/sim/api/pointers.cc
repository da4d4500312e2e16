// The driver API that describes an address (rules 36 to 38).
#include <cuda.h>

#include <cstring>

#include "lib/sim/machine/call.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
namespace unfrag::sim {
namespace {

// The default is what cuPointerGetAttributes gives for a foreign pointer.
struct PointerFacts {
  unsigned memory_type = 0;
  CUcontext context = nullptr;
  int device = CU_DEVICE_INVALID;
  uint64_t device_pointer = 0;
  uint64_t host_pointer = 0;
  uint64_t buffer_id = 0;
  uint64_t mapping_start = 0;
  uint64_t mapping_size = 0;
  uint64_t range_start = 0;
  uint64_t range_size = 0;
  uint64_t handle_types = 0;
  bool plain = false;
  bool rdma = false;
};

PointerFacts Inspect(Machine& machine, uint64_t address) {
  if (machine.pinned.Contains(reinterpret_cast<void*>(address))) {
    return {CU_MEMORYTYPE_HOST, Contexts::Handle(0), 0, address, address};
  }
  const auto it = FindCovering(machine.pages.mappings(), address);
  if (it == machine.pages.mappings().end()) return {};
  const Mapping& mapping = it->second;
  const Allocation& allocation = *mapping.allocation;
  const bool plain = allocation.origin == Allocation::Origin::kMemAlloc;
  return {
      .memory_type = allocation.on_device() ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
      .context = plain ? Contexts::Handle(allocation.device()) : nullptr,
      .device = allocation.device(),
      .device_pointer = address,
      .buffer_id = allocation.handle,
      .mapping_start = it->first,
      .mapping_size = mapping.size,
      .range_start = mapping.reservation,
      .range_size = plain ? mapping.size
                          : machine.addresses.reservations().find(mapping.reservation)->second.size,
      .handle_types = allocation.properties.requestedHandleTypes,
      .plain = plain,
      .rdma = plain ? machine.ledger.settings.rdma == Support::kYes
                    : allocation.properties.allocFlags.gpuDirectRDMACapable != 0,
  };
}

template <typename Value>
CUresult Put(void* out, Value value) {
  return Store(static_cast<Value*>(out), value);
}

CUresult PutAttribute(const PointerFacts& facts, CUpointer_attribute attribute, void* out) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return Put(out, facts.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return Put(out, facts.memory_type);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return Put(out, facts.device_pointer);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return Put(out, facts.host_pointer);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      return Put(out, facts.buffer_id);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return Put(out, facts.device);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return Put(out, facts.range_start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return Put(out, facts.range_size);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return Put(out, facts.mapping_start);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return Put(out, facts.mapping_size);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      return Put(out, facts.handle_types);
    // The header calls these booleans without giving a width. One byte is safe for every reading.
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return Put(out, facts.memory_type != 0);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
      return Put(out, facts.rdma);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return Put(out, false);
    default:
      return CUDA_ERROR_NOT_SUPPORTED;
  }
}

}  // namespace

extern "C" {

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  return Call("cuPointerGetAttribute", [&](Machine& machine) {
    const PointerFacts facts = Inspect(machine, address);
    return facts.memory_type == 0 ? CUDA_ERROR_INVALID_VALUE : PutAttribute(facts, attribute, out);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** out,
                                CUdeviceptr address) {
  return Call("cuPointerGetAttributes", [&](Machine& machine) {
    if (attributes == nullptr || out == nullptr) return CUDA_ERROR_INVALID_VALUE;
    const PointerFacts facts = Inspect(machine, address);
    for (unsigned i = 0; i < count; ++i) UNFRAG_SIM_TRY(PutAttribute(facts, attributes[i], out[i]));
    return CUDA_SUCCESS;
  });
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute,
                               CUdeviceptr address) {
  return Call("cuPointerSetAttribute", [&](Machine& machine) {
    const PointerFacts facts = Inspect(machine, address);
    if (value == nullptr || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS ||
        facts.memory_type == 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (facts.plain || facts.host_pointer != 0) return CUDA_SUCCESS;
    return machine.ledger.Breach(38, "SYNC_MEMOPS on VMM memory", CUDA_ERROR_NOT_SUPPORTED);
  });
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr* start, size_t* size, CUdeviceptr address) {
  return CallInContext("cuMemGetAddressRange", [&](Machine& machine, int /*device*/) {
    const PointerFacts facts = Inspect(machine, address);
    if (facts.mapping_size == 0) return CUDA_ERROR_NOT_FOUND;
    if (start != nullptr) *start = facts.mapping_start;
    if (size != nullptr) *size = facts.mapping_size;
    return CUDA_SUCCESS;
  });
}

}  // extern "C"
}  // namespace unfrag::sim
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
