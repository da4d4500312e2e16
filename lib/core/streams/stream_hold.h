#ifndef UNFRAG_LIB_CORE_STREAMS_STREAM_HOLD_H_
#define UNFRAG_LIB_CORE_STREAMS_STREAM_HOLD_H_

#include <utility>

#include "absl/status/statusor.h"
#include "lib/core/base/status.h"
#include "lib/core/streams/stream_tracker.h"

namespace unfrag::internal {

// A stream's id for the length of one call. A raw stream is held meanwhile, and that hold can be
// handed on to a block.
class StreamHold {
 public:
  // An attached stream, or none at all.
  explicit StreamHold(StreamId id = StreamId::kNone) : id_(id) {}

  static absl::StatusOr<StreamHold> OfRaw(StreamTracker& tracker, Stream stream) {
    UNFRAG_ASSIGN(const StreamId id, tracker.Hold(stream));
    StreamHold hold(id);
    hold.tracker_ = &tracker;
    return hold;
  }

  StreamHold(StreamHold&& other) noexcept
      : id_(other.id_), tracker_(std::exchange(other.tracker_, nullptr)) {}
  StreamHold& operator=(StreamHold&&) = delete;
  ~StreamHold() {
    if (raw()) tracker_->Drop(id_);
  }

  StreamId id() const { return id_; }
  bool raw() const { return tracker_ != nullptr; }
  // A raw stream has a foreign id just when it is capturing. A foreign stream cannot be asked.
  bool may_capture() const { return raw() == IsForeign(id_); }
  // Leaves the hold, if there is one, to a block.
  void HandOn() { tracker_ = nullptr; }

 private:
  StreamId id_;
  StreamTracker* tracker_ = nullptr;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_STREAMS_STREAM_HOLD_H_
