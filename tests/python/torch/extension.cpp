// Does what cuDNN, the NCCL backend and other C++ code do, which Python has no way to do.

#include <c10/cuda/CUDACachingAllocator.h>

#include <thread>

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

cudaStream_t new_stream() { return c10::cuda::getStreamFromPool(); }

// A thread's objects are destroyed in reverse order, so this block is freed after PyTorch's record
// of the current streams, as a static one is.
void free_at_thread_exit(cudaStream_t external) {
  std::thread([external] {
    thread_local c10::DataPtr block;
    c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromExternal(external, 0));
    block = caching::get()->allocate(1000);
  }).join();
}

}  // extern "C"
