// In the adapters, a null stream means what it means to the code that makes them: under
// `nvcc --default-stream per-thread`, the calling thread's own stream.

#ifndef UNFRAG_CUDA_DEFAULT_STREAM_H_
#define UNFRAG_CUDA_DEFAULT_STREAM_H_

#include "unfrag/types.h"

namespace unfrag::internal {

// Use it only as a default template argument: one program may have files of both kinds, and the
// linker keeps one copy of each inline function.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
constexpr bool kPerThreadByDefault = true;
#else
constexpr bool kPerThreadByDefault = false;
#endif

inline Stream ResolveNull(Stream stream, bool per_thread) noexcept {
  return stream == nullptr && per_thread ? reinterpret_cast<Stream>(2) : stream;  // CUDA's handle.
}

}  // namespace unfrag::internal

#endif  // UNFRAG_CUDA_DEFAULT_STREAM_H_
