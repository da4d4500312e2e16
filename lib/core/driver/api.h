#ifndef UNFRAG_LIB_CORE_DRIVER_API_H_
#define UNFRAG_LIB_CORE_DRIVER_API_H_

#include <cuda.h>

#include <string>

#include "absl/status/statusor.h"

struct CUgraphEdgeData_st;  // Not in headers before CUDA 12.3.

namespace unfrag::internal {

// By their exported names: dlsym does not apply the header's renaming (rule 62).
// clang-format off
#define UNFRAG_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuGetErrorName) X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetAttribute) \
  X(cuDeviceCanAccessPeer) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease_v2) \
  X(cuCtxGetCurrent) X(cuCtxPushCurrent_v2) X(cuCtxPopCurrent_v2) X(cuCtxSynchronize) \
  X(cuMemGetInfo_v2) X(cuMemGetAllocationGranularity) X(cuMemAddressReserve) X(cuMemAddressFree) \
  X(cuMemCreate) X(cuMemRelease) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess) \
  X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle) X(cuMemsetD8Async) \
  X(cuMemRetainAllocationHandle) X(cuMemGetAllocationPropertiesFromHandle) \
  X(cuMemcpyDtoH_v2) X(cuMemcpyHtoD_v2) X(cuStreamGetId) X(cuStreamGetCtx) X(cuStreamQuery) \
  X(cuStreamCreate) X(cuStreamDestroy_v2) X(cuStreamSynchronize) X(cuStreamWaitEvent) \
  X(cuStreamIsCapturing) X(cuEventCreate) X(cuEventDestroy_v2) X(cuEventRecord) X(cuEventQuery) \
  X(cuEventSynchronize) X(cuThreadExchangeStreamCaptureMode) X(cuUserObjectCreate) \
  X(cuUserObjectRelease) X(cuGraphRetainUserObject) X(cuMemAlloc_v2) X(cuMemFree_v2)
// clang-format on

// The driver's entry points. The library stays loaded for good: it may have started threads.
struct Api {
  static absl::StatusOr<Api> Load(const std::string& path);

  // An error that names the call and its result.
  absl::Status Error(const char* call, CUresult result) const;

#define UNFRAG_DECLARE(name) \
  decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  UNFRAG_DRIVER_FUNCTIONS(UNFRAG_DECLARE)
#undef UNFRAG_DECLARE

  // From CUDA 12.5.
  CUresult (*cuCtxRecordEvent)(CUcontext, CUevent) = nullptr;
  // Only in the simulator, whose host is not this machine.
  int64_t (*unfrag_sim_counter)(const char*) = nullptr;

  // Exactly one of each pair is set. No one header declares both.
  CUresult (*cuStreamGetCaptureInfo_v2)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                        const CUgraphNode**, size_t*) = nullptr;
  CUresult (*cuStreamGetCaptureInfo_v3)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                        const CUgraphNode**, const CUgraphEdgeData_st**,
                                        size_t*) = nullptr;
  CUresult (*node_dependencies_v1)(CUgraphNode, CUgraphNode*, size_t*) = nullptr;
  CUresult (*node_dependencies_v2)(CUgraphNode, CUgraphNode*, CUgraphEdgeData_st*,
                                   size_t*) = nullptr;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_DRIVER_API_H_
