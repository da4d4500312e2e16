// RMM's pool_memory_resource, from its own headers and librmm.so.
//
// That library has a private copy of the real CUDA runtime, which cannot sit on the simulator (rule
// 65). The pool uses that copy only to make its first block, and in its destructor; its other calls
// are in headers. So the pool starts empty, and gets its memory from a resource defined here.

#include <cuda_runtime_api.h>

#include <cstring>
#include <rmm/detail/export.hpp>

// Clang 14 cannot parse the attribute that RMM puts before its namespace's name.
#if defined(__clang__) && __clang_major__ < 15
#undef RMM_NAMESPACE_BEGIN
#define RMM_NAMESPACE_BEGIN \
  namespace rmm {           \
  inline namespace RMM_ABI_NAMESPACE {
#endif

#include <rmm/error.hpp>
#include <rmm/logger.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#include <rmm/version_config.hpp>

#include "perf/peers/peer.h"

namespace unfrag::tool {
namespace {

// Does what rmm::mr::cuda_memory_resource does.
struct CudaMallocResource {
  void* allocate_sync(size_t bytes, size_t /*alignment*/) {
    void* block = nullptr;
    const cudaError_t error = cudaMalloc(&block, bytes);
    if (error == cudaErrorMemoryAllocation) throw rmm::out_of_memory("cudaMalloc");
    RMM_CUDA_TRY(error);
    return block;
  }
  void deallocate_sync(void* block, size_t, size_t) noexcept { cudaFree(block); }

  void* allocate(cuda::stream_ref, size_t bytes, size_t alignment) {
    return allocate_sync(bytes, alignment);
  }
  void deallocate(cuda::stream_ref, void* block, size_t, size_t) noexcept { cudaFree(block); }

  bool operator==(const CudaMallocResource&) const = default;
  [[maybe_unused]] friend void get_property(const CudaMallocResource&,
                                            cuda::mr::device_accessible) noexcept {}
};

class RmmPeer final : public Peer {
 public:
  RmmPeer(int device, bool take_all) {
    // Running out of memory is an expected result here, and RMM would print each case.
    rmm::default_logger().set_level(rapids_logger::level_enum::off);
    RMM_CUDA_TRY(cudaSetDevice(device));
    if (!take_all) return;
    size_t bytes = 0;
    size_t total = 0;
    RMM_CUDA_TRY(cudaMemGetInfo(&bytes, &total));
    // A GPU grants a little less than it calls free.
    constexpr size_t kStep = size_t{2} << 20;
    for (bytes -= bytes % kStep; bytes > 0; bytes -= kStep) {
      if (void* all = Allocate(bytes, nullptr)) {
        Free(all, bytes, nullptr);
        return;
      }
    }
  }

  void* Allocate(size_t bytes, CUstream stream) override {
    try {
      return pool_.allocate(cuda::stream_ref(stream), bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
    } catch (const rmm::out_of_memory&) {
      return nullptr;
    }
  }

  void Free(void* block, size_t bytes, CUstream stream) override {
    pool_.deallocate(cuda::stream_ref(stream), block, bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
  }

  std::string Version() const override {
    return std::to_string(RMM_VERSION_MAJOR) + "." + std::to_string(RMM_VERSION_MINOR);
  }

 private:
  rmm::mr::pool_memory_resource pool_{CudaMallocResource(), 0};
};

}  // namespace

Peer* unfrag_make_peer(int device, const char* settings) {
  return new RmmPeer(device, std::strcmp(settings, "take_all") == 0);
}

}  // namespace unfrag::tool
