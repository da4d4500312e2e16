// What the examples share: stopping at an error, and touching device memory through the driver.

#ifndef UNFRAG_DOCS_EXAMPLES_EXAMPLE_H_
#define UNFRAG_DOCS_EXAMPLES_EXAMPLE_H_

#include <cuda.h>
#include <unfrag/unfrag.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

inline constexpr size_t kMiB = size_t{1} << 20;

inline void Expect(bool condition, const char* otherwise) {
  if (condition) return;
  std::fprintf(stderr, "%s\n", otherwise);
  std::exit(1);
}

inline void Check(const absl::Status& status) { Expect(status.ok(), status.ToString().c_str()); }

inline void Check(CUresult result) {
  const char* name = "unknown CUDA error";
  if (result != CUDA_SUCCESS) cuGetErrorName(result, &name);
  Expect(result == CUDA_SUCCESS, name);
}

template <typename T>
T Check(absl::StatusOr<T> value) {
  Check(value.status());
  return *std::move(value);
}

// What cudaSetDevice does. The allocator needs no context, but Fill and ByteAt do.
inline void UseDevice(int ordinal) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  Check(cuInit(0));
  Check(cuDeviceGet(&device, ordinal));
  Check(cuDevicePrimaryCtxRetain(&context, device));
  Check(cuCtxSetCurrent(context));
}

inline CUdeviceptr Address(const void* block) { return reinterpret_cast<CUdeviceptr>(block); }

// Stands for a kernel on the default stream.
inline void Fill(void* block, size_t offset, size_t bytes, unsigned char value) {
  Check(cuMemsetD8Async(Address(block) + offset, value, bytes, nullptr));
}

inline int ByteAt(const void* block, size_t offset) {
  unsigned char value = 0;
  Check(cuMemcpyDtoH(&value, Address(block) + offset, 1));
  return value;
}

inline void PrintHeld(const char* when, const unfrag::Allocator& allocator) {
  const std::string held = unfrag::FormatSize(allocator.GetStats().physical_bytes);
  std::printf("%-22s %s held\n", when, held.c_str());
}

#endif  // UNFRAG_DOCS_EXAMPLES_EXAMPLE_H_
