#ifndef UNFRAG_LIB_SIM_MEMORY_PINNED_MEMORY_H_
#define UNFRAG_LIB_SIM_MEMORY_PINNED_MEMORY_H_

#include <cuda.h>

#include <cstdint>
#include <cstdlib>
#include <memory>

#include "absl/container/btree_map.h"
#include "lib/sim/memory/page_table.h"

namespace unfrag::sim {

// Host memory that the driver knows of. Copies read it when they run, not when they are queued.
class PinnedMemory {
 public:
  CUresult Allocate(uint64_t size, void*& pointer) {
    if (size == 0) return CUDA_ERROR_INVALID_VALUE;
    if (size > kLargest || posix_memalign(&pointer, kPage, size) != 0) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    ranges_[Key(pointer)] = {size, Owned(pointer)};
    return CUDA_SUCCESS;
  }

  CUresult Free(void* pointer) { return Forget(pointer, true) ? CUDA_SUCCESS : kNotAllocated; }

  CUresult Register(void* pointer, uint64_t size) {
    if (pointer == nullptr || size == 0) return CUDA_ERROR_INVALID_VALUE;
    if (Contains(pointer)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    ranges_[Key(pointer)] = {size};
    return CUDA_SUCCESS;
  }

  CUresult Unregister(void* pointer) {
    return Forget(pointer, false) ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  }

  bool Contains(const void* pointer) const {
    return FindCovering(ranges_, Key(pointer)) != ranges_.end();
  }

  size_t size() const { return ranges_.size(); }

 private:
  static constexpr size_t kPage = 4096;
  static constexpr uint64_t kLargest = uint64_t{1} << 39;
  static constexpr CUresult kNotAllocated = CUDA_ERROR_INVALID_VALUE;

  struct Deleter {
    void operator()(void* pointer) const { std::free(pointer); }
  };
  using Owned = std::unique_ptr<void, Deleter>;
  struct Range {
    uint64_t size = 0;
    Owned owned;
  };

  static uint64_t Key(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

  bool Forget(void* pointer, bool owned) {
    const auto it = ranges_.find(Key(pointer));
    if (it == ranges_.end() || (it->second.owned != nullptr) != owned) return false;
    ranges_.erase(it);
    return true;
  }

  absl::btree_map<uint64_t, Range> ranges_;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_MEMORY_PINNED_MEMORY_H_
