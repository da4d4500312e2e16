#ifndef UNFRAG_TYPES_H_
#define UNFRAG_TYPES_H_

#include <cstdint>
#include <limits>

struct CUstream_st;  // NOLINT(bugprone-reserved-identifier): CUDA's own name.

namespace unfrag {

// A `CUstream` or `cudaStream_t`. Null is the legacy default stream, whatever the caller was
// compiled with; name the per-thread stream as `cudaStreamPerThread`.
using Stream = CUstream_st*;

// Names a pool of one allocator. Ids are never reused.
enum class PoolId : uint64_t { kDefault = 0 };

inline constexpr uint64_t kUnlimited = std::numeric_limits<uint64_t>::max();

}  // namespace unfrag

#endif  // UNFRAG_TYPES_H_
