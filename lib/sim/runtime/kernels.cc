// Kernels are registered and launched, but never run: a launch only keeps its stream busy.

#include <vector>

#include "lib/sim/runtime/runtime.h"
#include "unfrag/sim.h"

namespace unfrag::sim_runtime {
namespace {

struct LaunchConfiguration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

// A stack, because evaluating a launch's arguments may launch another kernel.
thread_local std::vector<LaunchConfiguration> configurations;

}  // namespace

cudaError_t LaunchNothing(cudaStream_t stream) {
  return Forward(unfrag_sim_launch, stream, uint64_t{0}, uint64_t{0}, 0U);
}

extern "C" {

// Calls that nvcc generates. Parameters that go unused are left out, as the C ABI allows.
// NOLINTBEGIN(bugprone-reserved-identifier)

void** __cudaRegisterFatBinary() {
  static void* handle = nullptr;
  return &handle;
}

void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       cudaStream_t* stream) {
  if (configurations.empty()) return cudaErrorMissingConfiguration;
  const LaunchConfiguration& top = configurations.back();
  *grid = top.grid;
  *block = top.block;
  *shared_bytes = top.shared_bytes;
  *stream = top.stream;
  configurations.pop_back();
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, void* function) {
  *kernel = static_cast<cudaKernel_t>(function);
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t /*kernel*/, dim3 /*grid*/, dim3 /*block*/,
                               void** /*arguments*/, size_t /*shared_bytes*/, cudaStream_t stream) {
  return LaunchNothing(stream);
}

// NOLINTEND(bugprone-reserved-identifier)

cudaError_t cudaLaunchKernel(const void* /*func*/, dim3 /*gridDim*/, dim3 /*blockDim*/,
                             void** /*args*/, size_t /*sharedMem*/, cudaStream_t stream) {
  return LaunchNothing(stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* /*func*/,
                                void** /*args*/) {
  return LaunchNothing(config->stream);
}

cudaError_t cudaFuncSetAttribute(const void* /*func*/, cudaFuncAttribute /*attr*/, int /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t /*kernel*/, cudaFuncAttribute /*attr*/,
                                            int /*value*/, int /*device*/) {
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* /*func*/) {
  *attr = {};
  attr->maxThreadsPerBlock = 1024;
  attr->numRegs = 32;
  attr->ptxVersion = attr->binaryVersion = 80;
  attr->maxDynamicSharedSizeBytes = 48 << 10;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* numBlocks, const void* /*func*/,
                                                          int /*blockSize*/,
                                                          size_t /*dynamicSMemSize*/) {
  *numBlocks = 2;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* numBlocks, const void* func,
                                                                   int blockSize,
                                                                   size_t dynamicSMemSize,
                                                                   unsigned /*flags*/) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(numBlocks, func, blockSize, dynamicSMemSize);
}

}  // extern "C"
}  // namespace unfrag::sim_runtime
