#include "lib/sim/work/streams.h"

#include <atomic>

namespace unfrag::sim {
namespace {

template <typename Handle, typename Object>
std::vector<Handle> HandlesOn(const Registry<Handle, Object>& registry, int device) {
  std::vector<Handle> handles;
  for (const auto& [handle, object] : registry) {
    if (object->device == device) handles.push_back(handle);
  }
  return handles;
}

}  // namespace

Stream Streams::NewStream(int device, Stream::Kind kind) {
  static std::atomic<uint64_t> last_id = 0;
  const uint64_t id = ++last_id;
  return {.id = id, .device = device, .kind = kind, .timeline = &scheduler_.Open(device, id)};
}

CUresult Streams::Create(unsigned flags, int priority, CUstream& handle) {
  int device = 0;
  UNFRAG_SIM_TRY(contexts_.Current(device));
  if (flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  // The handle of the stream destroyed last comes back first, even if its work still runs.
  if (spare_handles_.empty()) spare_handles_.push_back(NewHandle<CUstream>());
  handle = spare_handles_.back();
  spare_handles_.pop_back();
  const auto kind = flags == 0 ? Stream::Kind::kBlocking : Stream::Kind::kNonBlocking;
  streams_.Add(handle, NewStream(device, kind)).priority = priority;
  return CUDA_SUCCESS;
}

Stream& Streams::DefaultStream(CUstream handle, int device) {
  DefaultStreams& defaults = defaults_[device];
  if (handle == CU_STREAM_PER_THREAD) {
    const auto [it, is_new] = defaults.per_thread.try_emplace(ThisThread().id);
    if (is_new) it->second = NewStream(device, Stream::Kind::kBlocking);
    return it->second;
  }
  if (!defaults.legacy) defaults.legacy = NewStream(device, Stream::Kind::kLegacy);
  return *defaults.legacy;
}

CUresult Streams::Unknown(const void* handle, int rule, const char* what) {
  const std::string name = absl::StrCat(what, " ", Hex(reinterpret_cast<uintptr_t>(handle)));
  if (lost_with_context_.contains(handle)) {
    return ledger_.Breach(44, name + " ended with its context", CUDA_ERROR_CONTEXT_IS_DESTROYED);
  }
  return ledger_.Breach(rule, name + " is destroyed or never existed", CUDA_ERROR_INVALID_HANDLE);
}

CUresult Streams::Find(CUstream handle, Stream*& stream) {
  if (IsDefault(handle)) {
    int device = 0;
    UNFRAG_SIM_TRY(contexts_.Current(device));
    stream = &DefaultStream(handle, device);
    return CUDA_SUCCESS;
  }
  stream = streams_.Find(handle);
  return stream != nullptr ? CUDA_SUCCESS : Unknown(handle, 48, "stream");
}

void Streams::Destroy(CUstream handle) {
  scheduler_.Close(*streams_.Find(handle)->timeline);
  streams_.Remove(handle);
  spare_handles_.push_back(handle);
}

CUresult Streams::CreateEvent(CUevent& handle) {
  int device = 0;
  UNFRAG_SIM_TRY(contexts_.Current(device));
  handle = NewHandle<CUevent>();
  events_.Add(handle, {device});
  return CUDA_SUCCESS;
}

CUresult Streams::FindEvent(CUevent handle, Event*& event) {
  event = events_.Find(handle);
  return event != nullptr ? CUDA_SUCCESS : Unknown(handle, 48, "event");
}

void Streams::DestroyAll(int device) {
  for (CUstream handle : HandlesOn(streams_, device)) {
    Destroy(handle);
    spare_handles_.pop_back();
    lost_with_context_.insert(handle);
  }
  for (CUevent handle : HandlesOn(events_, device)) {
    DestroyEvent(handle);
    lost_with_context_.insert(handle);
  }
  DefaultStreams& defaults = defaults_[device];
  if (defaults.legacy) scheduler_.Close(*defaults.legacy->timeline);
  for (auto& [thread, stream] : defaults.per_thread) scheduler_.Close(*stream.timeline);
  defaults = {};
}

void Streams::WaitImplicitly(Stream& stream) {
  DefaultStreams& defaults = defaults_[stream.device];
  if (stream.kind == Stream::Kind::kLegacy) {
    for (const auto& [id, snapshot] : defaults.ahead_of_legacy) {
      scheduler_.QueueWait(*stream.timeline, snapshot);
    }
    defaults.ahead_of_legacy.clear();
  } else if (defaults.legacy) {
    scheduler_.QueueWait(*stream.timeline, defaults.legacy->timeline->Snap());
  }
}

Streams::Snapshots Streams::Outstanding(const Stream& stream) const {
  Snapshots snapshots = {stream.timeline->Snap()};
  if (stream.kind == Stream::Kind::kLegacy) {
    for (const auto& [id, snapshot] : defaults_[stream.device].ahead_of_legacy) {
      snapshots.push_back(snapshot);
    }
  }
  return snapshots;
}

}  // namespace unfrag::sim
