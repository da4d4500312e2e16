#ifndef UNFRAG_LIB_CORE_TELEMETRY_JOURNAL_H_
#define UNFRAG_LIB_CORE_TELEMETRY_JOURNAL_H_

#include <atomic>
#include <deque>
#include <memory>
#include <vector>

#include "lib/core/base/locks.h"
#include "lib/core/base/pending.h"
#include "lib/core/base/units.h"
#include "lib/core/streams/stream_tracker.h"
#include "lib/core/telemetry/trace_writer.h"
#include "unfrag/telemetry.h"

namespace unfrag::internal {

// Where events go: a bounded history, a trace file, both or neither. Thread-safe.
class Journal {
 public:
  Journal(const StreamTracker& streams, uint64_t limit)
      : streams_(streams), active_(limit > 0), limit_(limit) {}

  bool active() const { return active_.load(std::memory_order_relaxed); }
  void SetLimit(uint64_t limit);
  void SetTrace(std::unique_ptr<TraceWriter> trace);

  // Gives an event its place in the order. Quick enough to call under another lock.
  void Queue(Event::Kind kind, Range range, StreamId stream, PoolId pool);
  // Stores and writes all that is queued.
  [[gnu::noinline]] void Flush();
  void Add(Event::Kind kind, Range range = {}, StreamId stream = StreamId::kNone,
           PoolId pool = PoolId::kDefault);
  // Follows a refusal: the most that could be held then.
  void AddCapacity(uint64_t bytes);

  std::vector<Event> Since(uint64_t sequence) const;

 private:
  const StreamTracker& streams_;
  std::atomic<bool> active_;

  SpinLock queue_lock_;
  std::vector<Event> queue_ ABSL_GUARDED_BY(queue_lock_);

  mutable Mutex mutex_;
  std::vector<Event> flushing_ ABSL_GUARDED_BY(mutex_);
  uint64_t limit_ ABSL_GUARDED_BY(mutex_);
  uint64_t next_sequence_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<Event> history_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<TraceWriter> trace_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_TELEMETRY_JOURNAL_H_
