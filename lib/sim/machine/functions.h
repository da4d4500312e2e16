#ifndef UNFRAG_LIB_SIM_MACHINE_FUNCTIONS_H_
#define UNFRAG_LIB_SIM_MACHINE_FUNCTIONS_H_

#include <cstddef>
#include <iterator>
#include <optional>
#include <string_view>

namespace unfrag::sim {

// One function of the driver API, in all its versions.
struct FunctionInfo {
  enum Kind {
    kStartUp,  // Works before cuInit.
    kQuery,    // Works after a device fault.
    kWork,
    kMapping,             // Takes the time that vmm_sleep_us sets, and waits under vmm_waits=all.
    kSynchronousMapping,  // The same, and waits under vmm_waits=yes too.
  };
  struct Version {
    int since = 0;
    const char* suffix = "";
  };

  bool IsMapping() const { return kind == kMapping || kind == kSynchronousMapping; }

  const char* name;
  Kind kind = kWork;
  Version versions[2] = {};  // Oldest first. An unversioned symbol need not be listed.
};

inline constexpr FunctionInfo kFunctions[] = {
    {"cuCtxDisablePeerAccess"},
    {"cuCtxEnablePeerAccess"},
    {"cuCtxGetCurrent", FunctionInfo::kQuery},
    {"cuCtxGetDevice", FunctionInfo::kQuery, {{13000, "_v2"}}},
    {"cuCtxPopCurrent", FunctionInfo::kQuery, {{4000, "_v2"}}},
    {"cuCtxPushCurrent", FunctionInfo::kQuery, {{4000, "_v2"}}},
    {"cuCtxRecordEvent", FunctionInfo::kWork, {{12050, ""}}},
    {"cuCtxSetCurrent", FunctionInfo::kQuery},
    {"cuCtxSynchronize", FunctionInfo::kWork, {{13000, "_v2"}}},
    {"cuDeviceCanAccessPeer", FunctionInfo::kQuery},
    {"cuDeviceGet", FunctionInfo::kQuery},
    {"cuDeviceGetAttribute", FunctionInfo::kQuery},
    {"cuDeviceGetCount", FunctionInfo::kQuery},
    {"cuDeviceGetName", FunctionInfo::kQuery},
    {"cuDevicePrimaryCtxGetState", FunctionInfo::kQuery},
    {"cuDevicePrimaryCtxRelease", FunctionInfo::kQuery, {{11000, "_v2"}}},
    {"cuDevicePrimaryCtxRetain", FunctionInfo::kQuery},
    {"cuDeviceTotalMem", FunctionInfo::kQuery, {{3020, "_v2"}}},
    {"cuDriverGetVersion", FunctionInfo::kStartUp},
    {"cuEventCreate"},
    {"cuEventDestroy", FunctionInfo::kWork, {{4000, "_v2"}}},
    {"cuEventQuery"},
    {"cuEventRecord"},
    {"cuEventRecordWithFlags"},
    {"cuEventSynchronize"},
    {"cuGetErrorName", FunctionInfo::kStartUp},
    {"cuGetErrorString", FunctionInfo::kStartUp},
    {"cuGetProcAddress", FunctionInfo::kStartUp, {{12000, "_v2"}}},
    {"cuGraphClone"},
    {"cuGraphDestroy"},
    {"cuGraphExecDestroy"},
    {"cuGraphGetNodes"},
    {"cuGraphInstantiateWithFlags"},
    {"cuGraphLaunch"},
    {"cuGraphNodeGetDependencies", FunctionInfo::kWork, {{12030, "_v2"}}},
    {"cuGraphRetainUserObject"},
    {"cuInit", FunctionInfo::kStartUp},
    {"cuIpcGetMemHandle"},
    {"cuLaunchHostFunc"},
    {"cuMemAddressFree"},
    {"cuMemAddressReserve"},
    {"cuMemAlloc", FunctionInfo::kWork, {{3020, "_v2"}}},
    {"cuMemAllocHost", FunctionInfo::kWork, {{3020, "_v2"}}},
    {"cuMemCreate", FunctionInfo::kMapping},
    {"cuMemExportToShareableHandle"},
    {"cuMemFree", FunctionInfo::kWork, {{3020, "_v2"}}},
    {"cuMemFreeHost"},
    {"cuMemGetAccess"},
    {"cuMemGetAddressRange", FunctionInfo::kWork, {{3020, "_v2"}}},
    {"cuMemGetAllocationGranularity"},
    {"cuMemGetAllocationPropertiesFromHandle"},
    {"cuMemGetInfo", FunctionInfo::kWork, {{3020, "_v2"}}},
    {"cuMemHostAlloc"},
    {"cuMemHostRegister", FunctionInfo::kWork, {{6050, "_v2"}}},
    {"cuMemHostUnregister"},
    {"cuMemImportFromShareableHandle"},
    {"cuMemMap", FunctionInfo::kMapping},
    {"cuMemRelease", FunctionInfo::kMapping},
    {"cuMemRetainAllocationHandle"},
    {"cuMemSetAccess", FunctionInfo::kSynchronousMapping},
    {"cuMemUnmap", FunctionInfo::kSynchronousMapping},
    {"cuMemcpy"},
    {"cuMemcpyAsync"},
    {"cuMemcpyDtoD", FunctionInfo::kWork, {{3020, "_v2"}}},
    {"cuMemcpyDtoDAsync", FunctionInfo::kWork, {{3020, "_v2"}}},
    {"cuMemcpyDtoH", FunctionInfo::kWork, {{3020, "_v2"}}},
    {"cuMemcpyDtoHAsync", FunctionInfo::kWork, {{3020, "_v2"}}},
    {"cuMemcpyHtoD", FunctionInfo::kWork, {{3020, "_v2"}}},
    {"cuMemcpyHtoDAsync", FunctionInfo::kWork, {{3020, "_v2"}}},
    {"cuMemcpyPeer"},
    {"cuMemcpyPeerAsync"},
    {"cuMemsetD32", FunctionInfo::kWork, {{3020, "_v2"}}},
    {"cuMemsetD32Async"},
    {"cuMemsetD8", FunctionInfo::kWork, {{3020, "_v2"}}},
    {"cuMemsetD8Async"},
    {"cuPointerGetAttribute"},
    {"cuPointerGetAttributes"},
    {"cuPointerSetAttribute"},
    {"cuStreamBeginCapture", FunctionInfo::kWork, {{10010, "_v2"}}},
    {"cuStreamCreate"},
    {"cuStreamCreateWithPriority"},
    {"cuStreamDestroy", FunctionInfo::kWork, {{4000, "_v2"}}},
    {"cuStreamEndCapture"},
    {"cuStreamGetCaptureInfo", FunctionInfo::kWork, {{11030, "_v2"}, {12030, "_v3"}}},
    {"cuStreamGetCtx", FunctionInfo::kWork, {{12050, "_v2"}}},
    {"cuStreamGetDevice", FunctionInfo::kWork, {{12080, ""}}},
    {"cuStreamGetFlags"},
    {"cuStreamGetId", FunctionInfo::kWork, {{12000, ""}}},
    {"cuStreamGetPriority"},
    {"cuStreamIsCapturing"},
    {"cuStreamQuery"},
    {"cuStreamSynchronize"},
    {"cuStreamWaitEvent"},
    {"cuThreadExchangeStreamCaptureMode", FunctionInfo::kQuery},
    {"cuUserObjectCreate"},
    {"cuUserObjectRelease"},
    {"cuUserObjectRetain"},
};

inline constexpr size_t kFunctionCount = std::size(kFunctions);

constexpr std::optional<size_t> FindFunction(std::string_view name) {
  for (size_t index = 0; index < kFunctionCount; ++index) {
    if (name == kFunctions[index].name) return index;
  }
  return std::nullopt;
}

// An index into kFunctions, written as a name and found at compile time.
struct Function {
  // NOLINTNEXTLINE(google-explicit-constructor)
  consteval Function(const char* name) : index(FindFunction(name).value()) {}

  size_t index;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_MACHINE_FUNCTIONS_H_
