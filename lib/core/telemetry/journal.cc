#include "lib/core/telemetry/journal.h"

#include <algorithm>
#include <utility>

namespace unfrag::internal {

void Journal::SetTrace(std::unique_ptr<TraceWriter> trace) {
  const Guard guard(mutex_);
  trace_ = std::move(trace);
  active_ = true;
}

void Journal::SetLimit(uint64_t limit) {
  const Guard guard(mutex_);
  limit_ = limit;
  active_ = limit_ > 0 || trace_ != nullptr;
  while (history_.size() > limit_) history_.pop_front();
}

void Journal::Queue(Event::Kind kind, Range range, StreamId stream, PoolId pool) {
  const Event event = {.kind = kind,
                       .address = range.begin.value(),
                       .bytes = range.size().count(),
                       .stream = Canonical(streams_.HandleOf(stream)),
                       .pool = pool};
  const Guard guard(queue_lock_);
  queue_.push_back(event);
}

void Journal::Flush() {
  const Guard guard(mutex_);
  flushing_.clear();
  {
    const Guard queue_guard(queue_lock_);
    queue_.swap(flushing_);
  }
  for (Event& event : flushing_) {
    event.sequence = next_sequence_++;
    if (trace_ != nullptr) trace_->Write(event);
    if (limit_ == 0) continue;
    if (history_.size() == limit_) history_.pop_front();
    history_.push_back(event);
  }
}

void Journal::Add(Event::Kind kind, Range range, StreamId stream, PoolId pool) {
  if (!active()) return;
  Queue(kind, range, stream, pool);
  Flush();
}

void Journal::AddCapacity(uint64_t bytes) {
  const Guard guard(mutex_);
  if (trace_ != nullptr) trace_->WriteCapacity(bytes);
}

std::vector<Event> Journal::Since(uint64_t sequence) const {
  const Guard guard(mutex_);
  return {std::partition_point(history_.begin(), history_.end(),
                               [&](const Event& event) { return event.sequence < sequence; }),
          history_.end()};
}

}  // namespace unfrag::internal
