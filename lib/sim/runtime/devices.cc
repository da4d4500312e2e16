// Errors, the current device, device properties and the way to the driver.

#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <mutex>
#include <string>
#include <utility>

#include "lib/sim/runtime/runtime.h"

namespace unfrag::sim_runtime {
namespace {

constexpr int kMaxDevices = 16;

thread_local cudaError_t last_error = cudaSuccess;
thread_local int current_device = 0;
thread_local bool context_bound = false;

// Loads the libraries, beside this one, that give the simulator the names of NVIDIA's.
[[gnu::constructor]] void LoadNamesakes() {
  Dl_info self;
  if (dladdr(reinterpret_cast<void*>(&LoadNamesakes), &self) == 0) return;
  const std::string path = self.dli_fname;
  for (const char* name : {"libunfrag_sim_libcuda.so", "libunfrag_sim_nvml.so"}) {
    const std::string namesake = path.substr(0, path.rfind('/') + 1) + name;
    if (dlopen(namesake.c_str(), RTLD_LAZY) == nullptr) std::fprintf(stderr, "%s\n", dlerror());
  }
}

CUresult CheckDevice(int ordinal) {
  CUdevice device = 0;
  const CUresult started = cuInit(0);
  return started == CUDA_SUCCESS ? cuDeviceGet(&device, ordinal) : started;
}

// What concerns kernels, which the simulator knows nothing of. The figures are an A100's.
cudaDeviceProp KernelLimits() {
  cudaDeviceProp limits{};
  limits.major = 8;
  limits.multiProcessorCount = 108;
  limits.warpSize = 32;
  limits.maxThreadsPerBlock = 1024;
  limits.maxThreadsPerMultiProcessor = 2048;
  limits.maxBlocksPerMultiProcessor = 32;
  limits.maxThreadsDim[0] = limits.maxThreadsDim[1] = 1024;
  limits.maxThreadsDim[2] = 64;
  limits.maxGridSize[0] = 2147483647;
  limits.maxGridSize[1] = limits.maxGridSize[2] = 65535;
  limits.regsPerBlock = limits.regsPerMultiprocessor = 65536;
  limits.sharedMemPerBlock = size_t{48} << 10;
  limits.sharedMemPerBlockOptin = size_t{163} << 10;
  limits.sharedMemPerMultiprocessor = size_t{164} << 10;
  limits.l2CacheSize = 40 << 20;
  limits.unifiedAddressing = limits.concurrentKernels = limits.streamPrioritiesSupported = 1;
  return limits;
}

// The attribute's value if it concerns kernels, or else -1.
int KernelLimit(cudaDeviceAttr attribute) {
  static const cudaDeviceProp kLimits = KernelLimits();
  const std::pair<cudaDeviceAttr, size_t> table[] = {
      {cudaDevAttrComputeCapabilityMajor, kLimits.major},
      {cudaDevAttrComputeCapabilityMinor, kLimits.minor},
      {cudaDevAttrMultiProcessorCount, kLimits.multiProcessorCount},
      {cudaDevAttrWarpSize, kLimits.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, kLimits.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, kLimits.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxGridDimX, kLimits.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, kLimits.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, kLimits.maxGridSize[2]},
      {cudaDevAttrMaxSharedMemoryPerBlock, kLimits.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, kLimits.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, kLimits.sharedMemPerMultiprocessor},
      {cudaDevAttrL2CacheSize, kLimits.l2CacheSize},
  };
  for (const auto& [name, value] : table) {
    if (name == attribute) return static_cast<int>(value);
  }
  return -1;
}

CUresult UnsupportedDriverCall() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

cudaError_t Report(CUresult result) {
  const auto error = static_cast<cudaError_t>(result);
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

CUresult PrimaryContext(int device, CUcontext* context) {
  static std::mutex mutex;
  static std::array<CUcontext, kMaxDevices> retained;
  if (CUresult result = CheckDevice(device); result != CUDA_SUCCESS) return result;
  std::lock_guard lock(mutex);
  CUcontext& kept = retained.at(device);
  const CUresult result = kept == nullptr ? cuDevicePrimaryCtxRetain(&kept, device) : CUDA_SUCCESS;
  *context = kept;
  return result;
}

CUresult BindContext() {
  return context_bound ? CUDA_SUCCESS : static_cast<CUresult>(cudaSetDevice(current_device));
}

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorName(cudaError_t error) {
  const char* name = nullptr;
  cuGetErrorName(static_cast<CUresult>(error), &name);
  return name != nullptr ? name : "unrecognized error code";
}

const char* cudaGetErrorString(cudaError_t error) {
  const char* text = nullptr;
  cuGetErrorString(static_cast<CUresult>(error), &text);
  return text != nullptr ? text : "unrecognized error code";
}

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  return Report(cuDriverGetVersion(driverVersion));
}

cudaError_t cudaRuntimeGetVersion(int* runtimeVersion) {
  *runtimeVersion = CUDART_VERSION;
  return cudaSuccess;
}

// PyTorch insists on finding functions that it will never call here, so a function that the
// simulator lacks is found all the same, and fails when called.
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** funcPtr,
                                             unsigned cudaVersion, unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* driverStatus) {
  const CUresult result =
      cuGetProcAddress(symbol, funcPtr, static_cast<int>(cudaVersion), flags, nullptr);
  if (result != CUDA_SUCCESS) return Report(result);
  if (*funcPtr == nullptr) *funcPtr = reinterpret_cast<void*>(&UnsupportedDriverCall);
  if (driverStatus != nullptr) *driverStatus = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 0;
  const CUresult started = cuInit(0);
  return Report(started == CUDA_SUCCESS ? cuDeviceGetCount(count) : started);
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  CUcontext context = nullptr;
  CUresult result = PrimaryContext(device, &context);
  if (result == CUDA_SUCCESS) result = cuCtxSetCurrent(context);
  if (result == CUDA_SUCCESS) {
    current_device = device;
    context_bound = true;
  }
  return Report(result);
}

cudaError_t cudaDeviceSynchronize() { return Forward(cuCtxSynchronize); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  *prop = KernelLimits();
  prop->pciBusID = device;
  prop->uuid.bytes[0] = static_cast<char>(device);
  CUresult result = CheckDevice(device);
  if (result == CUDA_SUCCESS) result = cuDeviceGetName(prop->name, sizeof prop->name, device);
  if (result == CUDA_SUCCESS) result = cuDeviceTotalMem(&prop->totalGlobalMem, device);
  return Report(result);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int device) {
  if (CUresult result = CheckDevice(device); result != CUDA_SUCCESS) return Report(result);
  *value = KernelLimit(attr);
  if (*value >= 0) return cudaSuccess;
  return Report(cuDeviceGetAttribute(value, static_cast<CUdevice_attribute>(attr), device));
}

cudaError_t cudaDeviceGetPCIBusId(char* pciBusId, int len, int device) {
  std::snprintf(pciBusId, len, "0000:%02X:00.0", device);
  return Report(CheckDevice(device));
}

cudaError_t cudaDeviceCanAccessPeer(int* canAccessPeer, int device, int peerDevice) {
  if (CUresult result = CheckDevice(device); result != CUDA_SUCCESS) return Report(result);
  return Report(cuDeviceCanAccessPeer(canAccessPeer, device, peerDevice));
}

// Does nothing for virtual memory (rule 25).
cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned /*flags*/) {
  int reachable = 0;
  const cudaError_t error = cudaDeviceCanAccessPeer(&reachable, current_device, peerDevice);
  if (error != cudaSuccess || reachable != 0) return error;
  return Report(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
}

}  // extern "C"
}  // namespace unfrag::sim_runtime
