// A vector and an algorithm's temporary storage, both from unfrag.

#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>
#include <unfrag/cuda/thrust_allocator.h>

int main() {
  constexpr int kCount = 1 << 20;
  auto allocator = unfrag::Allocator::Create().value();
  cudaStream_t stream;
  if (cudaStreamCreate(&stream) != cudaSuccess) return 1;

  using Ints = unfrag::ThrustAllocator<int>;
  thrust::device_vector<int, Ints> keys(kCount, Ints(*allocator));
  const auto policy = thrust::cuda::par(unfrag::ThrustAllocator<>(*allocator, stream)).on(stream);
  thrust::sequence(policy, keys.begin(), keys.end(), kCount, -1);
  thrust::sort(policy, keys.begin(), keys.end());
  return keys.front() == 1 ? 0 : 1;
}
