#ifndef UNFRAG_LIB_CORE_POLICY_MISS_POLICY_H_
#define UNFRAG_LIB_CORE_POLICY_MISS_POLICY_H_

#include <cstddef>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "lib/core/policy/action.h"
#include "lib/core/policy/footprint_policy.h"
#include "lib/core/policy/placement_cache.h"

namespace unfrag::internal {

// What the placement cache knows of a request.
struct CachedPlaces {
  absl::InlinedVector<PlacementCache::Place, 4> places;
  bool waits = false;
  Bytes peak;
};

// What the policy sees of a miss that has not been served yet.
struct MissView {
  // Figures that take a while to count.
  struct Memory {
    Bytes free_chunks;  // In any arena that lends them, whether their work has ended or not.
    Bytes occupied;     // Live, or free in pinned pools.
  };

  Bytes room() const { return capacity.Beyond(physical); }
  bool full() const { return room() < size.RoundUp(chunk_size); }

  Bytes size;
  Bytes alignment = kBlockStep;
  Bytes chunk_size;
  bool pinned = false;
  bool remap = true;

  bool streams_may_wait = true;  // If not, only the host's wait passes memory to another stream.
  bool under_pressure = false;
  bool poll_first = true;
  size_t streams = 0;
  bool may_overflow = false;  // Until the reserve is used.
  bool on_host = false;
  bool capturing = false;
  CachedPlaces cached;
  bool other_cache_waits = false;  // That of another arena of the pool.

  // Of the arena.
  Bytes live;
  Bytes unused;
  Bytes blocked;      // Pending, and usable by no stream yet.
  Bytes others_free;  // Pending, and usable by other streams alone.
  bool contended = false;

  Bytes peak_live;
  Bytes physical;
  Bytes capacity;                // After MeasureCapacity, and without any reserve.
  FootprintPolicy::Marks marks;  // After Decide.
  Bytes missing;                 // New chunks that the last Map lacked.
  bool progressed = false;       // Whether the last action changed or found anything.
  bool waited_on_host = false;
  bool freed_meanwhile = false;  // By other threads, since the start or the last StopHits.
};

using CountMemory = absl::FunctionRef<MissView::Memory(bool with_occupied)>;

// Chooses the actions of one miss, from the cheapest to the dearest, until the core stops asking.
class MissPolicy {
 public:
  Action Next(const MissView& view, CountMemory count);

 private:
  enum class Step;
  std::optional<Action> Take(Step step, const MissView& view, CountMemory count);

  std::optional<Action> StartAgain();

  size_t next_ = 0;
  int restarts_ = 0;
  bool polled_ = false;
  bool chunk_size_chosen_ = false;
  bool skipped_ = false;  // Whether the step before chose no action.
};

// The same before that, for a request with cached places: each in turn, oldest first.
class CachedPlacePolicy {
 public:
  Action Next(const MissView& view, CountMemory count);

 private:
  enum class Step {
    kFind,
    kTake,
    kPoll,
    kFindAgain,
    kTakeAgain,
    kWait,
    kTakeAfterWait,
    kWaitOnHost,
    kFindLast,
    kTakeLast,
    kEnd
  };
  std::optional<Action> Take(Step step, const MissView& view);
  std::optional<Action> NextPlace();

  size_t place_ = 0;
  Step step_ = Step::kFind;
  bool polled_ = false;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_POLICY_MISS_POLICY_H_
