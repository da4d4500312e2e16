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
  explicit StreamHold(StreamId id = StreamId::kNone) : id_(id), may_capture_(!IsForeign(id)) {}

  static absl::StatusOr<StreamHold> OfRaw(StreamTracker& tracker, Stream stream) {
    UNFRAG_ASSIGN(const StreamTracker::Held held, tracker.Hold(stream));
    StreamHold hold(held.id);
    hold.may_capture_ = held.capturing;
    hold.tracker_ = &tracker;
    return hold;
  }

  StreamHold(StreamHold&& other) noexcept
      : id_(other.id_),
        may_capture_(other.may_capture_),
        tracker_(std::exchange(other.tracker_, nullptr)) {}
  StreamHold& operator=(StreamHold&&) = delete;
  ~StreamHold() {
    if (raw()) tracker_->Drop(id_);
  }

  StreamId id() const { return id_; }
  bool raw() const { return tracker_ != nullptr; }
  // Whether to ask the driver. A raw stream has just been asked, and a foreign one cannot be.
  bool may_capture() const { return may_capture_; }
  // Leaves the hold, if there is one, to a block.
  void HandOn() { tracker_ = nullptr; }

 private:
  StreamId id_;
  bool may_capture_;
  StreamTracker* tracker_ = nullptr;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_STREAMS_STREAM_HOLD_H_
