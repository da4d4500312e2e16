// Asks the allocator what cuDNN and the NCCL backend ask, which Python has no way to do.

#include <c10/cuda/CUDACachingAllocator.h>

namespace caching = c10::cuda::CUDACachingAllocator;

extern "C" {

size_t largest_workspace() {
  size_t bytes = 0;
  caching::cacheInfo(0, &bytes);
  return bytes;
}

void track_segments(void (*report)(bool allocated, size_t address, size_t bytes)) {
  caching::attachAllocatorTraceTracker([report](const caching::TraceEntry& entry) {
    const bool allocated = entry.action_ == caching::TraceEntry::SEGMENT_ALLOC;
    if (allocated || entry.action_ == caching::TraceEntry::SEGMENT_FREE) {
      report(allocated, entry.addr_, entry.size_);
    }
  });
}

}  // extern "C"
