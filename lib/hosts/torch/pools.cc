#include "pools.h"

#include <algorithm>
#include <string>

namespace unfrag::torch_adapter {

bool IsCapturing(cudaStream_t stream) {
  if (stream == nullptr) return false;  // It cannot capture, and asking may fail (rule 55).
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

Destination Pools::Route(cudaStream_t stream) const {
  std::lock_guard lock(mutex_);
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile std::views::reverse.
  for (auto routing = routings_.rbegin(); routing != routings_.rend(); ++routing) {
    if (!routing->filter(stream)) continue;
    const Destination& destination = pools_.at(routing->id).destination;
    TORCH_CHECK(destination.source != Source::kDedicated || !IsCapturing(stream),
                "unfrag: a pool of dedicated blocks (no_split=True) cannot allocate during a graph "
                "capture. Allocate its tensors beforehand.");
    return destination;
  }
  return {};
}

Pools::Pool& Pools::GetOrCreate(MempoolId_t id, Source source) {
  if (const auto found = pools_.find(id); found != pools_.end()) return found->second;
  const std::string name = c10::str("torch (", id.first, ", ", id.second, ")");
  unfrag_pool core_pool = UNFRAG_DEFAULT_POOL;
  Check(unfrag_create_pool(Core(device_), name.c_str(), &core_pool));
  ids_[core_pool] = id;
  return pools_[id] = Pool{{id, core_pool, source}};
}

void Pools::Retain(MempoolId_t id, Source source) {
  std::lock_guard lock(mutex_);
  ++GetOrCreate(id, source).users;
}

void Pools::Release(MempoolId_t id) {
  std::lock_guard lock(mutex_);
  const auto found = pools_.find(id);
  if (found == pools_.end() || --found->second.users > 0) return;
  for (size_t index = routings_.size(); index-- > 0;) {
    if (routings_[index].id == id) Remove(index);
  }
  const unfrag_pool core_pool = found->second.destination.core_pool;
  pools_.erase(found);
  Check(unfrag_release_pool(Core(device_), core_pool));
}

int Pools::UseCount(MempoolId_t id) const {
  std::lock_guard lock(mutex_);
  const auto found = pools_.find(id);
  return found == pools_.end() ? 0 : found->second.users;
}

void Pools::MakeDedicated(MempoolId_t id) {
  std::lock_guard lock(mutex_);
  Source& source = pools_.at(id).destination.source;
  if (source == Source::kCore) source = Source::kDedicated;
}

void Pools::Pin(MempoolId_t id, unfrag_pin reason) {
  std::lock_guard lock(mutex_);
  const auto found = pools_.find(id);
  if (found == pools_.end() || (found->second.pins >> reason & 1) != 0) return;
  Check(unfrag_pin_pool(Core(device_), found->second.destination.core_pool, reason));
  found->second.pins |= 1U << reason;
}

// PyTorch does not say whether routing is for a capture, and the core must know before one starts.
// The filter tells: a graph's accepts only streams in its capture, and so none yet, while a
// MemPool's accepts the current stream. Conditional nodes start routing anew in mid-capture.
bool Pools::NeedsAnnouncing(const Filter& filter, cudaStream_t stream) const {
  const auto on_stream = [&](const Routing& routing) { return routing.capture == stream; };
  return stream != nullptr && std::none_of(routings_.begin(), routings_.end(), on_stream) &&
         (!filter(stream) || IsCapturing(stream));
}

void Pools::BeginRouting(MempoolId_t id, Filter filter) {
  EndAbandonedCaptures();
  const CUDAStream stream = c10::cuda::getCurrentCUDAStream(device_);
  streams_.Notice(stream);

  std::lock_guard lock(mutex_);
  Pool& pool = GetOrCreate(id, Source::kCore);
  Routing routing{id, std::move(filter), std::this_thread::get_id()};
  if (NeedsAnnouncing(routing.filter, stream)) {
    // An external stream is attached for as long as its capture lasts.
    Check(unfrag_attach_stream(Core(device_), stream));
    Check(unfrag_begin_capture(Core(device_), stream, pool.destination.core_pool));
    routing.capture = stream.stream();
    ever_captured_ = true;
  }
  ++pool.users;
  routings_.push_back(std::move(routing));
  routing_.store(true, std::memory_order_release);
}

void Pools::Remove(size_t routing) {
  const std::optional<cudaStream_t> capture = routings_[routing].capture;
  routings_.erase(routings_.begin() + static_cast<ptrdiff_t>(routing));
  routing_.store(!routings_.empty(), std::memory_order_release);
  if (!capture) return;
  Check(unfrag_end_capture(Core(device_), *capture));
  if (!streams_.IsAttached(*capture)) Check(unfrag_detach_stream(Core(device_), *capture));
}

void Pools::EndRouting(MempoolId_t id) {
  std::lock_guard lock(mutex_);
  // Several threads may route to one pool: end this thread's innermost, or else anyone's.
  for (const bool any_thread : {false, true}) {
    for (size_t index = routings_.size(); index-- > 0;) {
      const Routing& routing = routings_[index];
      if (routing.id == id && (any_thread || routing.thread == std::this_thread::get_id())) {
        return Remove(index);
      }
    }
  }
}

bool Pools::EndAbandonedCaptures() {
  std::lock_guard lock(mutex_);
  const size_t before = routings_.size();
  for (size_t index = before; index-- > 0;) {
    const Routing& routing = routings_[index];
    // Another thread's capture may be about to start.
    if (routing.capture && routing.thread == std::this_thread::get_id() &&
        !IsCapturing(*routing.capture)) {
      Remove(index);
    }
  }
  return routings_.size() != before;
}

bool Pools::Capturing() const {
  std::lock_guard lock(mutex_);
  return std::any_of(routings_.begin(), routings_.end(),
                     [](const Routing& routing) { return routing.capture.has_value(); });
}

bool Pools::EverCaptured() const {
  std::lock_guard lock(mutex_);
  return ever_captured_;
}

std::optional<Destination> Pools::Find(MempoolId_t id) const {
  std::lock_guard lock(mutex_);
  const auto found = pools_.find(id);
  if (found == pools_.end()) return std::nullopt;
  return found->second.destination;
}

MempoolId_t Pools::IdOf(unfrag_pool core_pool) const {
  std::lock_guard lock(mutex_);
  const auto found = ids_.find(core_pool);
  return found == ids_.end() ? kNoPool : found->second;
}

bool Pools::EverCreated() const {
  std::lock_guard lock(mutex_);
  return !ids_.empty();
}

}  // namespace unfrag::torch_adapter
