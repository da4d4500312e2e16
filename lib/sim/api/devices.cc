// The driver API for devices and contexts.
#include <cuda.h>

#include <cstdio>

#include "lib/sim/machine/call.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
namespace unfrag::sim {
namespace {

// Missing from the oldest supported headers.
constexpr int kFabricAttribute = 128;
constexpr int kNearestNodeAttribute = 134;
constexpr int kHostNumaVmmAttribute = 141;
constexpr int kHostVmmAttribute = 145;

uint64_t FirstDriverWith(int attribute) {
  switch (attribute) {
    case kNearestNodeAttribute:
      return 12020;
    case kFabricAttribute:
      return 12030;
    case kHostNumaVmmAttribute:
      return 12090;
    case kHostVmmAttribute:
      return 13000;
    default:
      return 0;
  }
}

// Those that concern memory come from the settings. The rest resemble an A100's, or are zero.
int AttributeValue(const Settings& settings, int attribute, int device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      return settings.vmm != Support::kNo;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
      return settings.posix_fd != Support::kNo;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
      return settings.rdma != Support::kNo;
    case kFabricAttribute:
      return settings.fabric != Support::kNo;
    case kNearestNodeAttribute:
      return static_cast<int>(settings.numa_nodes) - 1;
    case kHostNumaVmmAttribute:
    case kHostVmmAttribute:
      return settings.host_chunks != Support::kNo;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
      return 1;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 8;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 108;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return device + 1;
    default:
      return 0;
  }
}

template <typename Body>
CUresult CallOnDevice(Function function, CUdevice device, Body body) {
  return Call(function, [&](Machine& machine) {
    return machine.ledger.settings.HasDevice(device) ? body(machine) : CUDA_ERROR_INVALID_DEVICE;
  });
}

// Asking which device is current is how a client learns that none is, so that is no breach.
CUresult DeviceOfContext(CUdevice* out, CUcontext context) {
  return Call("cuCtxGetDevice", [&](Machine& machine) {
    if (context == nullptr) context = Contexts::CurrentHandle();
    if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    int device = 0;
    UNFRAG_SIM_TRY(machine.contexts.Find(context, device));
    return Store(out, device);
  });
}

CUresult SynchronizeContext(CUcontext context) {
  return Call("cuCtxSynchronize", [&](Machine& machine) {
    int device = 0;
    UNFRAG_SIM_TRY(context != nullptr ? machine.contexts.Find(context, device)
                                      : machine.contexts.Current(device));
    UNFRAG_SIM_TRY(machine.captures.CheckNoneOn(device));
    CountUnlessPaused(machine.ledger.totals.host_waits);
    CountUnlessPaused(machine.ledger.totals.context_waits);
    machine.scheduler.AwaitDevice(device);
    return CUDA_SUCCESS;
  });
}

// It grants nothing on VMM memory (rule 25), and cuMemAlloc memory is open to all devices here.
CUresult CheckPeerContext(Machine& machine, int device, CUcontext peer_context) {
  int peer = 0;
  UNFRAG_SIM_TRY(machine.contexts.Find(peer_context, peer));
  const bool reachable = peer != device && machine.ledger.settings.peers;
  return reachable ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
}

}  // namespace

extern "C" {

CUresult cuInit(unsigned flags) {
  return Call("cuInit", [&](Machine& machine) {
    if (flags != 0 || machine.bad_environment) return CUDA_ERROR_INVALID_VALUE;
    if (machine.ledger.settings.devices == 0) return CUDA_ERROR_NO_DEVICE;
    machine.process.initialized = true;
    return CUDA_SUCCESS;
  });
}

CUresult cuDriverGetVersion(int* version) {
  return Call("cuDriverGetVersion", [&](Machine& machine) {
    return Store(version, machine.ledger.settings.driver_version);
  });
}

CUresult cuDeviceGetCount(int* count) {
  return Call("cuDeviceGetCount",
              [&](Machine& machine) { return Store(count, machine.ledger.settings.devices); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return CallOnDevice("cuDeviceGet", ordinal, [&](Machine&) { return Store(device, ordinal); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return CallOnDevice("cuDeviceGetName", device, [&](Machine&) {
    if (name == nullptr || length <= 0) return CUDA_ERROR_INVALID_VALUE;
    std::snprintf(name, length, "unfrag simulator");
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice device) {
  return CallOnDevice("cuDeviceTotalMem", device, [&](Machine& machine) {
    return Store(bytes, machine.ledger.settings.capacity);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return CallOnDevice("cuDeviceGetAttribute", device, [&](Machine& machine) {
    const Settings& settings = machine.ledger.settings;
    const int number = attribute;
    if (number <= 0 || settings.driver_version < FirstDriverWith(number)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    return Store(value, AttributeValue(settings, number, device));
  });
}

CUresult cuDeviceCanAccessPeer(int* can_access, CUdevice device, CUdevice peer) {
  return CallOnDevice("cuDeviceCanAccessPeer", device, [&](Machine& machine) {
    const Settings& settings = machine.ledger.settings;
    if (!settings.HasDevice(peer)) return CUDA_ERROR_INVALID_DEVICE;
    return Store(can_access, settings.peers && device != peer);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return CallOnDevice("cuDevicePrimaryCtxRetain", device, [&](Machine& machine) {
    UNFRAG_SIM_TRY(Store(context, Contexts::Handle(device)));
    ++machine.contexts.references(device);
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  return Call("cuDevicePrimaryCtxRelease", [&](Machine& machine) {
    // A context may have been retained before a reset lowered the number of devices.
    if (device < 0 || device >= kMaxDevices) return CUDA_ERROR_INVALID_DEVICE;
    uint64_t& references = machine.contexts.references(device);
    if (references == 0) {
      return machine.ledger.Breach(44, "the context is not retained", CUDA_ERROR_INVALID_CONTEXT);
    }
    if (--references > 0) return CUDA_SUCCESS;
    machine.scheduler.AwaitDevice(device);
    machine.captures.AbandonAll(device);
    machine.streams.DestroyAll(device);
    machine.addresses.FreeAllPlain(device);
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return CallOnDevice("cuDevicePrimaryCtxGetState", device, [&](Machine& machine) {
    UNFRAG_SIM_TRY(Store(flags, 0));
    return Store(active, machine.contexts.references(device) > 0);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return Call("cuCtxGetCurrent",
              [&](Machine&) { return Store(context, Contexts::CurrentHandle()); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return Call("cuCtxSetCurrent", [&](Machine& machine) {
    int device = 0;
    if (context != nullptr) UNFRAG_SIM_TRY(machine.contexts.Find(context, device));
    Contexts::Pop();
    return context != nullptr ? machine.contexts.Push(context) : CUDA_SUCCESS;
  });
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  return Call("cuCtxPushCurrent", [&](Machine& machine) { return machine.contexts.Push(context); });
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
  return Call("cuCtxPopCurrent", [&](Machine& machine) {
    CUcontext popped = Contexts::Pop();
    if (context != nullptr) *context = popped;
    if (popped != nullptr) return CUDA_SUCCESS;
    return machine.ledger.Breach(43, "no context is current", CUDA_ERROR_INVALID_CONTEXT);
  });
}

CUresult cuCtxGetDevice(CUdevice* device) { return DeviceOfContext(device, nullptr); }
CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context) {
  return DeviceOfContext(device, context);
}

CUresult cuCtxSynchronize() { return SynchronizeContext(nullptr); }
CUresult cuCtxSynchronize_v2(CUcontext context) { return SynchronizeContext(context); }

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return CallInContext("cuCtxEnablePeerAccess", [&](Machine& machine, int device) {
    return flags != 0 ? CUDA_ERROR_INVALID_VALUE : CheckPeerContext(machine, device, peer);
  });
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  return CallInContext("cuCtxDisablePeerAccess", [&](Machine& machine, int device) {
    return CheckPeerContext(machine, device, peer);
  });
}

}  // extern "C"
}  // namespace unfrag::sim
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
