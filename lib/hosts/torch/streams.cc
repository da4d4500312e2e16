#include "streams.h"

#include <c10/core/DeviceGuard.h>

#include <bit>

namespace unfrag::torch_adapter {

CudaEvent MakeEvent() {
  cudaEvent_t event = nullptr;
  C10_CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return CudaEvent(event);
}

void Streams::Attach(CUDAStream stream) {
  std::lock_guard lock(mutex_);
  if (FindAttached(stream) != nullptr) return;
  if (core() == nullptr) {
    prepare_(Core(device_));
    core_ = Core(device_);
  }
  Check(unfrag_attach_stream(core(), stream));
  attached_.insert(stream);
  handles_.at(stream.id()) = stream;
  noticed_[stream.id()].store(true, std::memory_order_release);
}

bool Streams::NoticeNew(CUDAStream stream) {
  Attach(c10::cuda::getDefaultCUDAStream(device_));
  NoticeSideStreams();
  if (IsPyTorchsOwn(stream)) Attach(stream);
  if (IsAttached(stream)) return true;
  NoticeAnotherLibrary();
  return false;
}

// The name is one that no stream has, so that an external stream's own blocks still get fences.
[[gnu::noinline]] void Streams::NoticeAnotherLibrary() {
  if (another_library_) return;
  Check(unfrag_attach_foreign_stream(core(), reinterpret_cast<unfrag_stream>(this)));
  another_library_ = true;
}

[[gnu::noinline]] void Streams::AttachSideStreams() {
  std::lock_guard lock(side_streams_mutex_);
  side_streams_.Update([&](CUDAStream stream) { Attach(stream); });
}

bool Streams::IsAttached(cudaStream_t stream) const {
  std::lock_guard lock(mutex_);
  return attached_.contains(stream);
}

std::vector<cudaStream_t> Streams::All() {
  NoticeSideStreams();
  std::lock_guard lock(mutex_);
  return {attached_.begin(), attached_.end()};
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
    const CudaEvent event = MakeEvent();
    C10_CUDA_CHECK(cudaEventRecord(event.get(), nullptr));
    guard.reset_device({c10::kCUDA, device_});
    C10_CUDA_CHECK(cudaStreamWaitEvent(stream, event.get(), 0));
  }
}

}  // namespace unfrag::torch_adapter
