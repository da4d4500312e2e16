// Hands unfrag to code that takes any cuda::mr resource. With RMM, pass the resource wherever an
// rmm::device_async_resource_ref is wanted.

#include <unfrag/cuda/memory_resource.h>

#if CCCL_VERSION >= 3001000
using AnyResource = cuda::mr::resource_ref<cuda::mr::device_accessible>;
void* Allocate(AnyResource any, cudaStream_t stream, size_t bytes) {
  return any.allocate(stream, bytes, 256);
}
#else
using AnyResource = cuda::mr::async_resource_ref<cuda::mr::device_accessible>;
void* Allocate(AnyResource any, cudaStream_t stream, size_t bytes) {
  return any.allocate_async(bytes, 256, stream);
}
#endif

int main() {
  constexpr size_t kBytes = 1 << 20;
  auto allocator = unfrag::Allocator::Create().value();
  unfrag::MemoryResource resource(*allocator);
  cudaStream_t stream;
  if (cudaStreamCreate(&stream) != cudaSuccess) return 1;

  void* block = Allocate(resource, stream, kBytes);
  cudaMemsetAsync(block, 0, kBytes, stream);
  resource.deallocate(stream, block, kBytes);
  return cudaStreamSynchronize(stream) == cudaSuccess ? 0 : 1;
}
