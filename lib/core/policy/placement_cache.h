#ifndef UNFRAG_LIB_CORE_POLICY_PLACEMENT_CACHE_H_
#define UNFRAG_LIB_CORE_POLICY_PLACEMENT_CACHE_H_

#include <array>
#include <cstdint>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "lib/core/base/chunk_kind.h"
#include "lib/core/base/units.h"
#include "lib/core/policy/iterations.h"

namespace unfrag::internal {

// Where the blocks of a repeating workload went in one arena, so that each can go there again.
//
// Best fit starts every iteration from the layout that the last one left, and may remap for ever.
// An iteration whose blocks all return to their places needs only mappings that exist. So the
// cache becomes active once the same iterations keep needing new ones. A place is only a hint:
// whoever takes one checks that it is free, as for any other block.
class PlacementCache {
 public:
  struct Place {
    Address address;
    bool missed = false;  // Whether the request that first got it was a miss.
  };

  PlacementCache(ChunkKind kind, uint64_t& drops)
      : chunk_size_(kind.size),
        mapping_unit_(kind.small_blocks ? kind.size : std::max(kind.size, kLeastMappingUnit)),
        drops_(drops) {}

  bool active() const { return active_; }
  // Whether its misses have had to wait for queued work. Only then is a place worth a wait.
  bool waits() const { return waits_; }
  Bytes peak() const { return peak_; }  // Of the live bytes, while active.
  // For the next request, oldest first. Taking the first that is free is a choice that later places
  // cannot change. `live` is what the arena holds without the request.
  absl::Span<const Place> PlacesFor(Bytes live, Bytes size) const;
  // Whether a place lies on the slot, whose mapping should then stay as it is.
  bool Needs(Address slot) const { return slots_.contains(slot); }

  // For each request that is served, after any of the notes below. Says whether the block went to
  // a cached place.
  bool Observe(Bytes live, Range block) {
    const Iteration iteration = iterations_.so_far();
    const Iterations::Boundary boundary = iterations_.Observe(live, block.size());
    if (boundary != Iterations::Boundary::kNone && (tally_.mappings > 0 || active_)) [[unlikely]] {
      boundary == Iterations::Boundary::kNextIteration ? Weigh(iteration) : void(Clear());
    }
    return active_ && Remember(live, block);
  }
  void NoteMiss(bool waited) {
    missed_ = active_;
    waits_ |= active_ && waited;
  }
  void NoteMappings(Bytes grown, Bytes remapped) {
    tally_.mappings += (grown + remapped).RoundUp(mapping_unit_) / mapping_unit_;
    tally_.remapped |= !remapped.empty();
  }

  // These two say whether it was active. The second wants more evidence before the next try.
  bool Clear();
  bool Drop();

 private:
  // Of the current iteration.
  struct Tally {
    uint64_t mappings = 0;   // New ones, in mapping units.
    uint64_t displaced = 0;  // Requests that did not get their oldest place.
    bool remapped = false;
    bool learned = false;  // A new place.
  };

  [[gnu::noinline]] void Weigh(Iteration iteration);
  [[gnu::noinline]] bool Remember(Bytes live, Range block);

  Iterations iterations_;
  Tally tally_;
  bool active_ = false;
  bool missed_ = false;  // In this request.

  std::array<SequenceHash, kIterationsRemembered> recent_{};
  size_t novel_iterations_ = 0;
  int evidence_ = 0;  // The cost of iterations that were seen before, less some for each other one.
  int evidence_needed_ = kLeastEvidence;
  int costly_iterations_ = 0;    // While active.
  uint64_t most_displaced_ = 0;  // In an iteration.

  bool waits_ = false;
  Bytes peak_;

  const Bytes chunk_size_;
  const Bytes mapping_unit_;
  uint64_t& drops_;
  // Trees, as a hit must never pay for a rehash.
  absl::btree_map<SequenceHash, absl::InlinedVector<Place, 1>> places_;
  size_t place_count_ = 0;
  absl::btree_set<Address> slots_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_POLICY_PLACEMENT_CACHE_H_
