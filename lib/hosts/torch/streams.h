#ifndef UNFRAG_TORCH_ADAPTER_STREAMS_H_
#define UNFRAG_TORCH_ADAPTER_STREAMS_H_

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "common.h"
#include "side_streams.h"

namespace unfrag::torch_adapter {

// PyTorch's own streams have the id zero, or a small odd one. An external stream's is its handle.
inline constexpr size_t kStreamIdLimit = 2048;
inline bool IsPyTorchsOwn(CUDAStream stream) {
  const auto id = static_cast<size_t>(stream.id());
  return id == 0 || (id % 2 == 1 && id < kStreamIdLimit);
}

struct DestroyEvent {
  void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
};
using CudaEvent = std::unique_ptr<CUevent_st, DestroyEvent>;
// On the current device.
CudaEvent MakeEvent();

// The streams of one device. PyTorch never destroys its own, so they are attached to the core,
// which puts them under the rule for undeclared uses. An external stream may be destroyed at any
// time, so it is touched only while PyTorch is using it.
class Streams {
 public:
  // `prepare` is called once, with the core, before the first stream is attached to it.
  Streams(DeviceIndex device, std::function<void(unfrag_allocator*)> prepare)
      : device_(device), prepare_(std::move(prepare)) {}

  // The handle of a stream of PyTorch's that is attached already, and otherwise null.
  const cudaStream_t* FindAttached(CUDAStream stream) const {
    const auto id = static_cast<size_t>(stream.id());
    const bool known = id < noticed_.size() && noticed_[id].load(std::memory_order_acquire);
    return known ? &handles_[id] : nullptr;
  }
  // The core that the streams are attached to, once one is.
  unfrag_allocator* core() const { return core_.load(std::memory_order_relaxed); }
  // Attaches the stream if it is PyTorch's own, and says whether it is.
  bool Notice(CUDAStream stream) { return FindAttached(stream) != nullptr || NoticeNew(stream); }
  // Call it before giving up memory: any stream that PyTorch has handed out may have used it.
  void NoticeSideStreams() {
    if (side_streams_.Changed()) [[unlikely]]
      AttachSideStreams();
  }
  bool IsAttached(cudaStream_t stream) const;
  // Another library may capture on one of PyTorch's streams. For a block that is not for a graph of
  // PyTorch's own.
  void NoticeCapture(cudaStream_t stream) {
    if (stream == nullptr || another_library_.load(std::memory_order_relaxed)) return;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    is_capturing_(stream, &status);
    if (status != CU_STREAM_CAPTURE_STATUS_NONE) [[unlikely]]
      NoticeAnotherLibrary();
  }
  // Those of PyTorch's own that may have work.
  std::vector<cudaStream_t> All();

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
  void NoticeAnotherLibrary();
  void AttachSideStreams();
  void Attach(CUDAStream stream);

  const DeviceIndex device_;
  const std::function<void(unfrag_allocator*)> prepare_;
  std::atomic<unfrag_allocator*> core_ = nullptr;
  std::atomic<bool> another_library_ = false;
  const decltype(&cuStreamIsCapturing) is_capturing_ = UNFRAG_DRIVER_FUNCTION(cuStreamIsCapturing);
  std::mutex side_streams_mutex_;
  SideStreams side_streams_{device_};
  std::array<std::atomic<bool>, kStreamIdLimit> noticed_{};
  std::array<cudaStream_t, kStreamIdLimit> handles_{};

  mutable std::mutex mutex_;
  std::unordered_set<cudaStream_t> attached_;
  std::unordered_map<cudaStream_t, std::vector<void*>> parked_;
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_STREAMS_H_
