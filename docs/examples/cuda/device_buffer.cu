// An owning buffer, freed in stream order: the kernel may still be running when it goes.

#include <unfrag/cuda/device_buffer.h>

__global__ void Iota(float* values, size_t count) {
  const size_t index = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
  if (index < count) values[index] = index;
}

int main() {
  auto allocator = unfrag::Allocator::Create().value();
  cudaStream_t stream;
  if (cudaStreamCreate(&stream) != cudaSuccess) return 1;
  {
    auto values = unfrag::DeviceBuffer<float>::Create(*allocator, 1 << 20, stream).value();
    Iota<<<values.size() / 256, 256, 0, stream>>>(values.data(), values.size());
  }
  return cudaStreamSynchronize(stream) == cudaSuccess ? 0 : 1;
}
