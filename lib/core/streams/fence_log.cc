#include "lib/core/streams/fence_log.h"

#include <algorithm>

#include "lib/core/base/status.h"

namespace unfrag::internal {

const Fence& FenceLog::Covering(Tick tick) const {
  return *std::prev(std::partition_point(fences_.begin(), fences_.end(),
                                         [&](const Fence& fence) { return fence.first <= tick; }));
}

absl::Status FenceLog::Record(const Driver& driver, StreamRef stream, Tick first, Tick last) {
  fences_.reserve(kMostFences);
  unused_events_.reserve(kMostFences);
  if (fences_.size() == kMostFences) Thin();
  if (unused_events_.empty()) {
    UNFRAG_ASSIGN(CUevent event, driver.CreateEvent(stream.context));
    unused_events_.push_back(event);
  }
  UNFRAG_TRY(stream.handle == nullptr ? driver.RecordOnDevice(unused_events_.back())
                                      : driver.Record(unused_events_.back(), stream));
  fences_.push_back({unused_events_.back(), first, last});
  unused_events_.pop_back();
  return absl::OkStatus();
}

absl::Status FenceLog::Poll(const Driver& driver) {
  // Events complete in order, so bisect, after the likely cases that all or none have.
  size_t complete = 0;
  for (size_t end = fences_.size(), probe = end - 1; complete < end;
       probe = complete == 0 ? 0 : (complete + end) / 2) {
    UNFRAG_ASSIGN(const bool done, driver.IsComplete(fences_[probe].event));
    done ? complete = probe + 1 : end = probe;
  }
  if (complete > 0) PassThrough(fences_[complete - 1].last);
  return absl::OkStatus();
}

void FenceLog::PassThrough(Tick tick) {
  auto fence = fences_.begin();
  for (; fence != fences_.end() && fence->last <= tick; ++fence) {
    unused_events_.push_back(fence->event);
  }
  fences_.erase(fences_.begin(), fence);
}

absl::Status FenceLog::DestroyEvents(const Driver& driver) {
  PassThrough(kEndOfTime);
  for (; !unused_events_.empty(); unused_events_.pop_back()) {
    UNFRAG_TRY(Retry([&] { return driver.DestroyEvent(unused_events_.back()); }));
  }
  return absl::OkStatus();
}

// Lets every second fence stand in for the one before it.
void FenceLog::Thin() {
  const size_t pairs = fences_.size() / 2;
  for (size_t i = 0; i < pairs; ++i) {
    const Fence older = fences_[2 * i];
    const Fence newer = fences_[2 * i + 1];
    unused_events_.push_back(older.event);
    fences_[i] = {newer.event, older.first, newer.last};
  }
  fences_.resize(pairs);
}

}  // namespace unfrag::internal
