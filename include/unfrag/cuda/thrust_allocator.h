#ifndef UNFRAG_CUDA_THRUST_ALLOCATOR_H_
#define UNFRAG_CUDA_THRUST_ALLOCATOR_H_

#include <thrust/device_ptr.h>
#include <thrust/device_reference.h>

#include <cstddef>
#include <limits>
#include <new>

#include "unfrag/allocator.h"
#include "unfrag/cuda/default_stream.h"
#include "unfrag/cuda/exceptions.h"

namespace unfrag {

// Allocates and frees in the order of one stream, for an algorithm's temporary storage,
//
//   thrust::sort(thrust::cuda::par(unfrag::ThrustAllocator<>(allocator, stream)).on(stream), ...);
//
// or for a thrust::device_vector. A vector's own methods run on the default stream, so give its
// allocator that stream. Throws like MemoryResource.
template <typename T = char>
class ThrustAllocator {
 public:
  using value_type = T;
  using pointer = thrust::device_ptr<T>;
  using const_pointer = thrust::device_ptr<const T>;
  using reference = thrust::device_reference<T>;
  using const_reference = thrust::device_reference<const T>;
  using size_type = size_t;
  using difference_type = ptrdiff_t;
  template <typename U>
  struct rebind {
    using other = ThrustAllocator<U>;
  };

  template <bool kPerThread = internal::kPerThreadByDefault>
  explicit ThrustAllocator(Allocator& allocator, Stream stream = nullptr) noexcept
      : allocator_(&allocator), stream_(internal::ResolveNull(stream, kPerThread)) {}
  template <typename U>
  ThrustAllocator(const ThrustAllocator<U>& other) noexcept  // NOLINT: rebinding is implicit.
      : allocator_(&other.allocator()), stream_(other.stream()) {}

  pointer allocate(size_t count) {
    if (count > std::numeric_limits<size_t>::max() / sizeof(T)) throw std::bad_array_new_length();
    return pointer(static_cast<T*>(
        internal::BlockOrThrow(allocator_->Allocate(count * sizeof(T), stream_, {alignof(T)}))));
  }
  void deallocate(pointer block, size_t /*count*/) noexcept {
    allocator_->Free(block.get(), stream_).IgnoreError();
  }

  Allocator& allocator() const noexcept { return *allocator_; }
  Stream stream() const noexcept { return stream_; }

  bool operator==(const ThrustAllocator& other) const noexcept {
    return allocator_ == other.allocator_ && stream_ == other.stream_;
  }
  bool operator!=(const ThrustAllocator& other) const noexcept { return !(*this == other); }

 private:
  Allocator* allocator_;
  Stream stream_;
};

}  // namespace unfrag

#endif  // UNFRAG_CUDA_THRUST_ALLOCATOR_H_
