#ifndef UNFRAG_LIB_CORE_SPACE_SPAN_H_
#define UNFRAG_LIB_CORE_SPACE_SPAN_H_

#include <cstdint>
#include <deque>
#include <utility>

#include "lib/core/base/pending.h"
#include "lib/core/base/units.h"

namespace unfrag::internal {

class Arena;

// A stretch of addresses in one state. The spans of a region tile it, linked in address order.
struct Span {
  enum class State : uint8_t {
    kLive,
    kFree,         // Mapped, and filed in a size bin.
    kHole,         // No chunk has its home here. Whole chunk slots only.
    kClaimedFree,  // Set aside by a miss while it calls the driver.
    kClaimedHole,
    kEdge,    // Empty; marks each end of a region.
    kUnused,  // Back in its store.
  };
  // What keeps a live block off the quick path of Free.
  enum Flag : uint8_t {
    kRawOwner = 1 << 0,  // Holds a reference to its stream.
    kExtras = 1 << 1,    // Has a tag, raw users or more in a side table.
    kGrowable = 1 << 2,
    kAsleep = 1 << 3,
    kStreamless = 1 << 4,
    kDedicated = 1 << 5,
    kFreed = 1 << 6,  // Its free is under way, or waits for an export to end.
    kOverflowed = 1 << 7,
  };

  Address end() const { return address + size; }
  Range range() const { return {address, end()}; }
  bool Is(State other) const { return state == other; }
  bool Has(Flag flag) const { return (flags & flag) != 0; }

  Address address;
  Bytes size;
  Span* before = nullptr;
  Span* after = nullptr;
  union {
    struct {
      Span* previous;
      Span* next;
    } filed = {};
    struct {
      Arena* arena;
      uint64_t requested;
      Span* next_in_bucket;
    } live;
  };
  // For a live block: what its free will leave behind, but for the tick.
  Pending pending;
  uint16_t bin = 0;
  State state = State::kEdge;
  uint8_t flags = 0;
};

// Recycles one arena's spans, so that a warm allocator never calls the system's heap. Their memory
// lasts as long as the arena, so an old pointer can still be checked.
class SpanStore {
 public:
  Span* Take() {
    if (unused_ == nullptr) [[unlikely]]
      return Add();
    return std::exchange(unused_, unused_->after);
  }
  void Return(Span* span) {
    span->state = Span::State::kUnused;
    span->after = std::exchange(unused_, span);
  }

 private:
  [[gnu::noinline]] Span* Add() { return &spans_.emplace_back(); }

  Span* unused_ = nullptr;
  std::deque<Span> spans_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_SPACE_SPAN_H_
