// A cuda::mr resource, for CCCL and RMM. CCCL 3.0 (CUDA 13.0) offers cuda::mr only to programs
// compiled with -DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE.

#ifndef UNFRAG_CUDA_MEMORY_RESOURCE_H_
#define UNFRAG_CUDA_MEMORY_RESOURCE_H_

#include <cstddef>
#include <cuda/memory_resource>

#include "unfrag/allocator.h"
#include "unfrag/cuda/default_stream.h"
#include "unfrag/cuda/exceptions.h"

#if CCCL_VERSION < 3001000 && !defined(LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
#error "This CCCL needs -DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE for cuda::mr"
#endif

namespace unfrag {

// A cheap, copyable view of one pool of an allocator, which must outlive it. Allocation throws
// OutOfMemoryError, std::invalid_argument or std::runtime_error. Deallocation cannot report an
// error: a bad pointer is ignored. The forms with no stream behave like cudaMalloc and cudaFree.
class MemoryResource {
 public:
  static constexpr size_t kDefaultAlignment = 256;

  template <bool kPerThread = internal::kPerThreadByDefault>
  explicit MemoryResource(Allocator& allocator, PoolId pool = PoolId::kDefault) noexcept
      : allocator_(&allocator), pool_(pool), per_thread_(kPerThread) {}

  // The form of CCCL 3.1 and later, and of RMM.

  void* allocate(::cuda::stream_ref stream, size_t bytes, size_t alignment = kDefaultAlignment) {
    return internal::BlockOrThrow(allocator_->Allocate(bytes, Resolve(stream), {alignment, pool_}));
  }
  void deallocate(::cuda::stream_ref stream, void* block, size_t /*bytes*/,
                  size_t /*alignment*/ = kDefaultAlignment) noexcept {
    allocator_->Free(block, Resolve(stream)).IgnoreError();
  }
  void* allocate_sync(size_t bytes, size_t alignment = kDefaultAlignment) {
    return internal::BlockOrThrow(allocator_->AllocateSync(bytes, {alignment, pool_}));
  }
  void deallocate_sync(void* block, size_t /*bytes*/,
                       size_t /*alignment*/ = kDefaultAlignment) noexcept {
    allocator_->FreeSync(block).IgnoreError();
  }

  // The form of CCCL 3.0.

  void* allocate_async(size_t bytes, size_t alignment, ::cuda::stream_ref stream) {
    return allocate(stream, bytes, alignment);
  }
  void deallocate_async(void* block, size_t bytes, size_t alignment,
                        ::cuda::stream_ref stream) noexcept {
    deallocate(stream, block, bytes, alignment);
  }
  void* allocate(size_t bytes, size_t alignment = kDefaultAlignment) {
    return allocate_sync(bytes, alignment);
  }
  void deallocate(void* block, size_t bytes, size_t alignment = kDefaultAlignment) noexcept {
    deallocate_sync(block, bytes, alignment);
  }

  // Equal resources can free each other's blocks.
  bool operator==(const MemoryResource& other) const noexcept {
    return allocator_ == other.allocator_;
  }
  bool operator!=(const MemoryResource& other) const noexcept { return !(*this == other); }

  friend void get_property(const MemoryResource&, ::cuda::mr::device_accessible) noexcept {}

 private:
  Stream Resolve(::cuda::stream_ref stream) const noexcept {
    return internal::ResolveNull(stream.get(), per_thread_);
  }

  Allocator* allocator_;
  PoolId pool_;
  bool per_thread_;
};

}  // namespace unfrag

#endif  // UNFRAG_CUDA_MEMORY_RESOURCE_H_
