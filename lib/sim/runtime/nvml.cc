// The NVML calls that PyTorch's own allocator makes. They find no fabric, link or other process.
// Declared here without the header, and without trailing parameters that go unused.

#include <cuda.h>

namespace {

constexpr int kNvmlSuccess = 0;
constexpr int kNvmlNotSupported = 3;

}  // namespace

extern "C" {

int nvmlInit_v2() { return kNvmlSuccess; }
int nvmlSystemGetCudaDriverVersion_v2(int* version) { return cuDriverGetVersion(version); }

int nvmlDeviceGetHandleByPciBusId_v2(const char* /*bus_id*/, void** device) {
  *device = nullptr;
  return kNvmlSuccess;
}

int nvmlDeviceGetComputeRunningProcesses(void* /*device*/, unsigned* count) {
  *count = 0;
  return kNvmlSuccess;
}

// PyTorch presets the answer to "not supported".
int nvmlDeviceGetGpuFabricInfoV() { return kNvmlSuccess; }

int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNvmlNotSupported; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNvmlNotSupported; }

}  // extern "C"
