// The PyTorch adapter: a CUDAAllocator over unfrag's C ABI. It ships as source and is compiled
// against the installed PyTorch by _build.py or CMake, which define the macros of features.txt.
//
// "Core" is the process's shared unfrag allocator for a device. "Stock" is PyTorch's own caching
// allocator, which still serves the pools that bring an allocator of their own.

#ifndef UNFRAG_TORCH_ADAPTER_COMMON_H_
#define UNFRAG_TORCH_ADAPTER_COMMON_H_

#include <c10/cuda/CUDACachingAllocator.h>
#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "unfrag/c_api.h"

namespace unfrag::torch_adapter {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;
using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;
using c10::cuda::CUDAStream;
using Stack = std::shared_ptr<c10::GatheredContext>;

inline constexpr MempoolId_t kNoPool{0, 0};

// What snapshots give as the pool of segments in host memory: "host" in ASCII.
inline constexpr MempoolId_t kOverflowPool{0, 0x686f7374};

// Indices into a StatArray.
inline constexpr size_t kAll = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
inline constexpr size_t kSmall = static_cast<size_t>(c10::CachingAllocator::StatType::SMALL_POOL);
inline constexpr size_t kLarge = static_cast<size_t>(c10::CachingAllocator::StatType::LARGE_POOL);

// PyTorch and the core agree on both of these.
inline size_t Rounded(size_t bytes) { return (bytes + 511) & ~size_t{511}; }
inline size_t SizeClass(size_t bytes) { return bytes <= (size_t{1} << 20) ? kSmall : kLarge; }

// Where a block's memory comes from.
enum class Source : uint8_t { kCore, kDedicated, kStock };

[[noreturn, gnu::cold, gnu::noinline]] inline void ThrowLastError() {
  C10_THROW_ERROR(Error, c10::str("unfrag: ", unfrag_last_error()));
}
inline void Check(unfrag_status status) {
  if (status != UNFRAG_OK) ThrowLastError();
}

[[gnu::noinline]] inline void WarnOfCurrentException() {
  try {
    throw;
  } catch (const c10::Error& error) {
    TORCH_WARN(error.what_without_backtrace());
  } catch (const std::exception& error) {
    TORCH_WARN("unfrag: ", error.what());
  }
}

// For destructors and C callbacks, where an exception would end the process.
template <typename Action>
void WarnOnFailure(Action action) {
  try {
    action();
  } catch (...) {
    WarnOfCurrentException();
  }
}

inline void* FindDriverFunction(const char* name) {
  void* function = nullptr;
  C10_CUDA_CHECK(
      cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr));
  TORCH_CHECK(function != nullptr, "unfrag: the CUDA driver lacks ", name);
  return function;
}
#define UNFRAG_DRIVER_FUNCTION(name) reinterpret_cast<decltype(&(name))>(FindDriverFunction(#name))

// Creates the device's allocator on first use.
inline unfrag_allocator* Core(DeviceIndex device) {
  unfrag_allocator* core = nullptr;
  Check(unfrag_shared_get(device, &core));
  return core;
}

inline bool IsOnHost(DeviceIndex device, const void* address) {
  unfrag_block block{sizeof block};
  Check(unfrag_find_block(Core(device), address, &block));
  return block.overflowed != 0;
}

// Zero until the device has an allocator.
inline unfrag_stats CoreStats(DeviceIndex device) {
  unfrag_stats stats{sizeof stats};
  if (unfrag_allocator* core = unfrag_shared_find(device)) Check(unfrag_get_stats(core, &stats));
  return stats;
}

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_COMMON_H_
