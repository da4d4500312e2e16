#include "streams.h"

#include <c10/core/DeviceGuard.h>

#include <bit>

namespace unfrag::torch_adapter {

void Streams::Attach(CUDAStream stream) {
  std::lock_guard lock(mutex_);
  if (FindAttached(stream) != nullptr) return;
  core_ = Core(device_);
  Check(unfrag_attach_stream(core(), stream));
  attached_.insert(stream);
  handles_.at(stream.id()) = stream;
  noticed_[stream.id()].store(true, std::memory_order_release);
}

bool Streams::NoticeNew(CUDAStream stream) {
  Attach(c10::cuda::getDefaultCUDAStream(device_));
  NoticeSideStreams();
  // An external stream's id is its handle, which may be that of one of PyTorch's.
  return FindAttached(stream) != nullptr || IsAttached(stream);
}

[[gnu::noinline]] void Streams::AttachSideStreams() {
  // PyTorch hands each priority's streams out in turn, so a whole round leaves the turn as it was.
  constexpr size_t kStreamsPerPriority = 32;
  for (int priority = 0; priority < c10::cuda::max_compile_time_stream_priorities; ++priority) {
    std::unordered_set<CUDAStream> round;
    // Another thread may take a turn meanwhile.
    for (size_t turn = 0; round.size() < kStreamsPerPriority && turn < kIdLimit; ++turn) {
      round.insert(c10::cuda::getStreamFromPool(-priority, device_));
    }
    for (const CUDAStream& stream : round) Attach(stream);
  }
  side_streams_attached_.store(true, std::memory_order_release);
}

bool Streams::IsAttached(cudaStream_t stream) const {
  std::lock_guard lock(mutex_);
  return attached_.contains(stream);
}

void Streams::Park(void* block, cudaStream_t stream) {
  std::lock_guard lock(mutex_);
  parked_[stream].push_back(block);
}

void Streams::FreeParked(cudaStream_t stream) {
  std::lock_guard lock(mutex_);
  const auto found = parked_.find(stream);
  if (found == parked_.end()) return;
  for (std::vector<void*>& blocks = found->second; !blocks.empty(); blocks.pop_back()) {
    Check(unfrag_free_on(Core(device_), blocks.back(), stream));
  }
  parked_.erase(found);
}

bool Streams::FreeAllParked() {
  std::lock_guard lock(mutex_);
  for (auto& [stream, blocks] : parked_) {
    for (; !blocks.empty(); blocks.pop_back()) {
      Check(unfrag_free_sync(Core(device_), blocks.back()));
    }
  }
  return !std::exchange(parked_, {}).empty();
}

void Streams::WaitForDefaultStreams(cudaStream_t stream, uint64_t devices) const {
  for (; devices != 0; devices &= devices - 1) {
    const auto other = static_cast<DeviceIndex>(std::countr_zero(devices));
    c10::DeviceGuard guard({c10::kCUDA, other});
    cudaEvent_t event = nullptr;
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    const std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> owner(event, cudaEventDestroy);
    C10_CUDA_CHECK(cudaEventRecord(event, nullptr));
    guard.reset_device({c10::kCUDA, device_});
    C10_CUDA_CHECK(cudaStreamWaitEvent(stream, event, 0));
  }
}

}  // namespace unfrag::torch_adapter
