#ifndef UNFRAG_LIB_TELEMETRY_JOURNAL_H_
#define UNFRAG_LIB_TELEMETRY_JOURNAL_H_

#include <algorithm>
#include <deque>
#include <memory>
#include <vector>

#include "lib/telemetry/trace_writer.h"
#include "unfrag/telemetry.h"

namespace unfrag::internal {

// Where events go: a bounded history, a trace file, both or neither.
class Journal {
 public:
  bool active() const { return active_; }

  void SetTrace(std::unique_ptr<TraceWriter> trace) {
    trace_ = std::move(trace);
    SetLimit(limit_);
  }

  void SetLimit(uint64_t limit) {
    limit_ = limit;
    active_ = limit_ > 0 || trace_ != nullptr;
    while (history_.size() > limit_) history_.pop_front();
  }

  void Add(Event event) {
    event.sequence = next_sequence_++;
    if (trace_ != nullptr) trace_->Write(event);
    if (limit_ == 0) return;
    if (history_.size() == limit_) history_.pop_front();
    history_.push_back(event);
  }

  void AddCapacity(uint64_t bytes) {
    if (trace_ != nullptr) trace_->WriteCapacity(bytes);
  }

  std::vector<Event> Since(uint64_t sequence) const {
    return {std::partition_point(history_.begin(), history_.end(),
                                 [&](const Event& event) { return event.sequence < sequence; }),
            history_.end()};
  }

 private:
  bool active_ = false;
  uint64_t limit_ = 0;
  uint64_t next_sequence_ = 0;
  std::deque<Event> history_;
  std::unique_ptr<TraceWriter> trace_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_TELEMETRY_JOURNAL_H_
