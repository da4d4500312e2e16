#ifndef UNFRAG_LIB_ALLOCATOR_STREAM_HOLD_H_
#define UNFRAG_LIB_ALLOCATOR_STREAM_HOLD_H_

#include <utility>

#include "absl/status/statusor.h"
#include "lib/allocator/engine.h"
#include "lib/base/status.h"

namespace unfrag::internal {

// A stream's id for the length of one call. A raw stream is held meanwhile, and that hold can be
// handed on to a block.
class StreamHold {
 public:
  // No stream at all.
  StreamHold() = default;

  static absl::StatusOr<StreamHold> Of(Engine& engine, Stream stream) {
    {
      const Guard hot(engine.hot);
      const StreamId attached = engine.books.AttachedId(stream);
      if (attached != StreamId::kNone) return StreamHold(attached, nullptr);
    }
    UNFRAG_ASSIGN(const StreamId raw, engine.streams.Hold(stream));
    return StreamHold(raw, &engine.streams);
  }

  StreamHold(StreamHold&& other) noexcept
      : id_(other.id_), tracker_(std::exchange(other.tracker_, nullptr)) {}
  StreamHold& operator=(StreamHold&&) = delete;
  ~StreamHold() {
    if (raw()) tracker_->Drop(id_);
  }

  StreamId id() const { return id_; }
  bool raw() const { return tracker_ != nullptr; }

  // Leaves the hold to a block. Returns the flags of a block that this stream owns.
  uint8_t HandOn() {
    if (id_ == StreamId::kNone) return Span::kStreamless;
    return std::exchange(tracker_, nullptr) != nullptr ? Span::kRawOwner : 0;
  }

 private:
  StreamHold(StreamId id, StreamTracker* tracker) : id_(id), tracker_(tracker) {}

  StreamId id_ = StreamId::kNone;
  StreamTracker* tracker_ = nullptr;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_STREAM_HOLD_H_
