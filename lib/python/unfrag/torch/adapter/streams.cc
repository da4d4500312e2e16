#include "streams.h"

#include <c10/core/DeviceGuard.h>

#include <bit>

namespace unfrag::torch_adapter {

bool Streams::NoticeNew(CUDAStream stream) {
  // An external stream's id is its handle. PyTorch's own have zero or a small odd number.
  const auto id = static_cast<size_t>(stream.id());
  const bool own = id == 0 || (id % 2 == 1 && id < noticed_.size());
  const auto handle = own ? stream.stream() : reinterpret_cast<cudaStream_t>(id);

  std::lock_guard lock(mutex_);
  for (cudaStream_t wanted : {cudaStream_t{nullptr}, own ? handle : nullptr}) {
    if (attached_.contains(wanted)) continue;
    Check(unfrag_attach_stream(Core(device_), wanted));
    attached_.insert(wanted);
  }
  if (own) noticed_[id].store(true, std::memory_order_release);
  return attached_.contains(handle);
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
