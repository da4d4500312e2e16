// Device and pinned memory, copies and memsets.

#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <map>
#include <mutex>

#include "lib/sim/runtime/runtime.h"

namespace unfrag::sim_runtime {
namespace {

CUdeviceptr Address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// Pinned memory is ordinary memory that cudaPointerGetAttributes knows about.
class PinnedRanges {
 public:
  void Add(const void* start, size_t bytes) {
    std::lock_guard lock(mutex_);
    ends_[Address(start)] = Address(start) + bytes;
  }

  bool Remove(const void* start) {
    std::lock_guard lock(mutex_);
    return ends_.erase(Address(start)) != 0;
  }

  bool Contains(const void* pointer) {
    std::lock_guard lock(mutex_);
    const auto next = ends_.upper_bound(Address(pointer));
    return next != ends_.begin() && Address(pointer) < std::prev(next)->second;
  }

 private:
  std::mutex mutex_;
  std::map<CUdeviceptr, CUdeviceptr> ends_;
};

PinnedRanges& Pinned() {
  static auto* ranges = new PinnedRanges;  // Hosts free memory from static destructors.
  return *ranges;
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  CUdeviceptr address = 0;
  const cudaError_t error = size == 0 ? cudaSuccess : Forward(cuMemAlloc, &address, size);
  *devPtr = reinterpret_cast<void*>(address);
  return error;
}

cudaError_t cudaFree(void* devPtr) {
  return devPtr == nullptr ? Report(BindContext()) : Forward(cuMemFree, Address(devPtr));
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return Forward(cuMemGetInfo, free, total);
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned /*flags*/) {
  constexpr size_t kPageBytes = 4096;
  if (posix_memalign(pHost, kPageBytes, size) != 0) return Report(CUDA_ERROR_OUT_OF_MEMORY);
  Pinned().Add(*pHost, size);
  return Report(BindContext());
}

cudaError_t cudaMallocHost(void** ptr, size_t size) { return cudaHostAlloc(ptr, size, 0); }

cudaError_t cudaFreeHost(void* ptr) {
  if (ptr != nullptr && !Pinned().Remove(ptr)) return Report(CUDA_ERROR_INVALID_VALUE);
  std::free(ptr);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* ptr, size_t size, unsigned /*flags*/) {
  Pinned().Add(ptr, size);
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* ptr) {
  return Report(Pinned().Remove(ptr) ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* ptr) {
  *attributes = {};
  if (Pinned().Contains(ptr)) {
    attributes->type = cudaMemoryTypeHost;
    attributes->hostPointer = attributes->devicePointer = const_cast<void*>(ptr);
    return cudaSuccess;
  }
  unsigned type = 0;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void* values[] = {&type, &attributes->device};
  const cudaError_t error = Forward(cuPointerGetAttributes, 2U, names, values, Address(ptr));
  if (type != 0) {
    attributes->type = type == CU_MEMORYTYPE_DEVICE ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
    attributes->devicePointer = const_cast<void*>(ptr);
  }
  return error;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return Forward(cuMemcpyAsync, Address(dst), Address(src), count, stream);
}

cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind kind) {
  const cudaError_t error = cudaMemcpyAsync(dst, src, count, kind, nullptr);
  return error == cudaSuccess ? cudaStreamSynchronize(nullptr) : error;
}

cudaError_t cudaMemcpyPeerAsync(void* dst, int dstDevice, const void* src, int srcDevice,
                                size_t count, cudaStream_t stream) {
  CUcontext to = nullptr;
  CUcontext from = nullptr;
  CUresult result = PrimaryContext(dstDevice, &to);
  if (result == CUDA_SUCCESS) result = PrimaryContext(srcDevice, &from);
  if (result != CUDA_SUCCESS) return Report(result);
  return Forward(cuMemcpyPeerAsync, Address(dst), to, Address(src), from, count, stream);
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  return Forward(cuMemsetD8Async, Address(devPtr), static_cast<uint8_t>(value), count, stream);
}

cudaError_t cudaMemset(void* devPtr, int value, size_t count) {
  return cudaMemsetAsync(devPtr, value, count, nullptr);
}

}  // extern "C"
}  // namespace unfrag::sim_runtime
