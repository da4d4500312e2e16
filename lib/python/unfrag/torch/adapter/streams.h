#ifndef UNFRAG_TORCH_ADAPTER_STREAMS_H_
#define UNFRAG_TORCH_ADAPTER_STREAMS_H_

#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "common.h"

namespace unfrag::torch_adapter {

// The streams of one device. PyTorch never destroys its own, so they are attached to the core on
// first sight, which puts them under the rule for undeclared uses. An external stream may be
// destroyed at any time, so it is touched only while PyTorch is using it.
class Streams {
 public:
  explicit Streams(DeviceIndex device) : device_(device) {}

  // Attaches the stream if it is PyTorch's own, and says whether it is.
  bool Notice(CUDAStream stream) {
    const auto id = static_cast<size_t>(stream.id());
    return (id < noticed_.size() && noticed_[id].load(std::memory_order_acquire)) ||
           NoticeNew(stream);
  }
  bool IsAttached(cudaStream_t stream) const;

  // Puts off freeing a block until its external stream is known to exist.
  void Park(void* block, cudaStream_t stream);
  // Frees what was parked for a stream that exists.
  void FreeParked(cudaStream_t stream);
  // Frees the rest, waiting for the device. Says whether there was any.
  bool FreeAllParked();

  // Orders `stream` after the default streams of the devices in the bit mask. The core cannot name
  // those: their handle is null, like that of its own default stream.
  void WaitForDefaultStreams(cudaStream_t stream, uint64_t devices) const;

 private:
  bool NoticeNew(CUDAStream stream);

  const DeviceIndex device_;
  std::array<std::atomic<bool>, 2048> noticed_{};  // By stream id; PyTorch's own are small.

  mutable std::mutex mutex_;
  std::unordered_set<cudaStream_t> attached_;
  std::unordered_map<cudaStream_t, std::vector<void*>> parked_;
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_STREAMS_H_
