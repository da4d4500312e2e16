// Queued work as plain values, so that placement can reason about it without the driver.
//
// Time is counted in ticks. A free is stamped with the current tick, and each event that the
// allocator records ends one. A stream has "passed" a tick once the work that it had been given by
// the end of that tick is over.

#ifndef UNFRAG_LIB_CORE_BASE_PENDING_H_
#define UNFRAG_LIB_CORE_BASE_PENDING_H_

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>

namespace unfrag::internal {

using Tick = uint64_t;
inline constexpr Tick kEndOfTime = std::numeric_limits<Tick>::max();

// Unlike a stream's handle, its id never comes back (rule 48).
enum class StreamId : uint32_t { kNone = 0 };

// Another library's stream, whose handle is only a name and never reaches the driver.
inline constexpr uint32_t kForeignBit = 1U << 30;
constexpr bool IsForeign(StreamId id) { return (static_cast<uint32_t>(id) & kForeignBit) != 0; }

// A set that errs on the safe side: streams whose ids are 64 apart stand for each other.
class StreamSet {
 public:
  static constexpr int kSlots = 64;
  static constexpr int SlotOf(StreamId id) {
    return static_cast<int>(static_cast<uint32_t>(id) % kSlots);
  }

  constexpr StreamSet() = default;
  constexpr explicit StreamSet(StreamId id) : bits_(uint64_t{1} << SlotOf(id)) {}

  static constexpr StreamSet All() {
    StreamSet all;
    all.bits_ = ~uint64_t{0};
    return all;
  }

  constexpr bool empty() const { return bits_ == 0; }
  constexpr int size() const { return std::popcount(bits_); }
  constexpr bool Includes(StreamSet other) const { return (other.bits_ & ~bits_) == 0; }
  constexpr bool MayContain(StreamId id) const { return (bits_ & StreamSet(id).bits_) != 0; }
  template <typename Predicate>
  constexpr bool AllSlots(Predicate holds) const {
    for (uint64_t rest = bits_; rest != 0; rest &= rest - 1) {
      if (!holds(std::countr_zero(rest))) return false;
    }
    return true;
  }

  constexpr StreamSet& operator|=(StreamSet other) {
    bits_ |= other.bits_;
    return *this;
  }
  // NOLINTNEXTLINE(modernize-use-nullptr): a false alarm.
  friend constexpr auto operator<=>(StreamSet, StreamSet) = default;

 private:
  uint64_t bits_ = 0;
};

// The work that may still touch some free memory. By default, none.
struct Pending {
  constexpr bool settled() const { return tick == 0; }
  constexpr bool UsableBy(StreamId stream) const {
    return settled() || (owner_ready && owner == stream);
  }
  // NOLINTNEXTLINE(modernize-use-nullptr): a false alarm.
  friend constexpr auto operator<=>(const Pending&, const Pending&) = default;

  Tick tick = 0;
  // The streams that are known to have used the memory.
  StreamSet streams;
  // The stream that gets the memory next without regard for undeclared uses.
  StreamId owner = StreamId::kNone;
  // Whether the owner is already ordered after the work of `streams`.
  bool owner_ready = false;
};

// How far the streams have come, as the host has seen it or as one stream is ordered after it.
class Progress {
 public:
  constexpr Progress() = default;
  // As if every stream had passed `tick`.
  constexpr explicit Progress(Tick tick) : passed_by_all_(tick) { passed_.fill(tick); }

  // Notes a stream that has passed only `tick`.
  constexpr void HoldBack(StreamId stream, Tick tick, bool may_use_undeclared) {
    Tick& passed = passed_[StreamSet::SlotOf(stream)];
    passed = std::min(passed, tick);
    if (may_use_undeclared) HoldBackAll(tick);
  }
  constexpr void HoldBackAll(Tick tick) { passed_by_all_ = std::min(passed_by_all_, tick); }

  // Covers no work after this.
  constexpr Tick passed_by_all() const { return passed_by_all_; }
  constexpr bool CoversDeclared(const Pending& work) const {
    return work.streams.AllSlots([&](int slot) { return passed_[slot] >= work.tick; });
  }
  constexpr bool Covers(const Pending& work) const {
    return passed_by_all_ >= work.tick && CoversDeclared(work);
  }

 private:
  std::array<Tick, StreamSet::kSlots> passed_{};
  Tick passed_by_all_ = 0;  // That is, by all that may have used memory without saying so.
};

// Freed memory that stays with its stream whatever has ended, because a graph may yet be launched
// over it.
struct Kept {
  constexpr bool Holds(const Pending& work) const {
    return work.tick > since && owners.MayContain(work.owner);
  }

  StreamSet owners;
  Tick since = 0;     // Earlier frees are not kept.
  Tick captured = 0;  // No graph knows an address that was mapped after this tick.
};

// The state of all queued work, as it bears on one stream.
struct StreamProgress {
  bool HasEnded(const Pending& work) const { return done.Covers(work) && !kept.Holds(work); }
  bool CanAwait(const Pending& work, StreamId waiter) const {
    return !capturing && work.tick <= (work.owner == waiter ? fenced : all_fenced);
  }

  Progress done;        // What the host has seen end.
  Progress known;       // The same, leaving out the streams that nobody has named.
  Progress ordered;     // What the stream's next work will run after.
  Tick fenced = 0;      // Known work up to this tick has events to wait on,
  Tick all_fenced = 0;  // and all work up to this one.
  Kept kept;
  // While any capture runs, nobody waits and nothing is unmapped.
  bool capturing = false;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_BASE_PENDING_H_
