#ifndef UNFRAG_LIB_SPACE_SPAN_H_
#define UNFRAG_LIB_SPACE_SPAN_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "lib/base/pending.h"
#include "lib/base/units.h"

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
    kEdge,  // Empty; marks each end of a region.
  };
  // What keeps a live block off the quick path of Free.
  enum Flag : uint8_t {
    kRawOwner = 1 << 0,  // Holds a reference to its stream.
    kNoted = 1 << 1,     // Has a tag, raw users or exports in a side table.
    kGrowable = 1 << 2,
    kAsleep = 1 << 3,
    kStreamless = 1 << 4,
    kDedicated = 1 << 5,
    kFreed = 1 << 6,  // Its free is under way, or waits for an export to end.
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
    } live;
  };
  // For a live block: what its free will leave behind, but for the tick.
  Pending pending;
  uint16_t bin = 0;
  State state = State::kEdge;
  uint8_t flags = 0;
};

// Recycles spans, so that a warm allocator never calls the heap.
class SpanStore {
 public:
  Span* Take() {
    if (unused_ == nullptr) [[unlikely]]
      Refill();
    return std::exchange(unused_, unused_->after);
  }
  void Return(Span* span) { span->after = std::exchange(unused_, span); }

 private:
  [[gnu::noinline]] void Refill() {
    constexpr size_t kSlabSpans = 256;
    std::vector<Span>& slab = slabs_.emplace_back(kSlabSpans);
    for (Span& span : slab) Return(&span);
  }

  Span* unused_ = nullptr;
  std::vector<std::vector<Span>> slabs_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_SPACE_SPAN_H_
