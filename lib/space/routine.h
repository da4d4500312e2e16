#ifndef UNFRAG_LIB_SPACE_ROUTINE_H_
#define UNFRAG_LIB_SPACE_ROUTINE_H_

#include <array>
#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "lib/base/units.h"
#include "lib/space/laps.h"

namespace unfrag::internal {

// Where the blocks of a repeating workload went, so that each can go there again.
//
// Best fit starts every lap from the layout that the last one left, and may remap for ever. A lap
// whose blocks all return to their places needs only mappings that exist. So the routine is
// followed once the same laps keep needing new ones. A place is only a hint: whoever takes one
// checks that it is free, as for any other block.
class Routine {
 public:
  struct Place {
    Address address;
    bool missed = false;  // Whether the request that first got it was a miss.
  };

  explicit Routine(Bytes chunk_size) : chunk_size_(chunk_size) {}

  bool followed() const { return followed_; }
  // Whether its misses have had to wait for queued work. Only then is a place worth a wait.
  bool waits() const { return waits_; }
  Bytes peak() const { return peak_; }  // Of the live bytes, while followed.
  // For the next request, oldest first. Taking the first that is free is a choice that later places
  // cannot change. `live` is what the arena holds without the request.
  absl::Span<const Place> PlacesFor(Bytes live, Bytes size) const;
  // Whether a place lies on the slot, whose mapping should then stay as it is.
  bool Needs(Address slot) const { return slots_.contains(slot); }

  // For each request that is served, after any of the notes below.
  void Observe(Bytes live, Range block) {
    const Lap lap = laps_.so_far();
    const Laps::Turn turn = laps_.Observe(live, block.size());
    if (turn != Laps::Turn::kNone && (tally_.mappings > 0 || followed_)) [[unlikely]] {
      turn == Laps::Turn::kNextLap ? Weigh(lap) : Forget();
    }
    if (followed_) [[unlikely]] {
      Remember(live, block);
    }
  }
  void NoteMiss(bool waited) {
    missed_ = followed_;
    waits_ |= followed_ && waited;
  }
  void NoteMappings(Bytes grown, Bytes remapped) {
    tally_.mappings += (grown + remapped) / chunk_size_;
    tally_.remapped |= !remapped.empty();
  }

  void Forget();
  // Forgets, and wants more evidence before the next try. False if it was not followed.
  bool GiveUp();

 private:
  // Of the current lap.
  struct Tally {
    uint64_t mappings = 0;  // New ones, each of a chunk.
    uint64_t detours = 0;   // Requests that did not get their oldest place.
    bool remapped = false;
    bool learned = false;  // A new place.
  };

  // What a lap costs: heavy if it remaps much for its length, and light otherwise. Best fit makes
  // quicker hits, and light costs mostly end by themselves. So it is given more laps.
  static constexpr int kLightCost = 1;
  static constexpr int kHeavyCost = 4;
  static constexpr int kLeastEvidence = 3 * kHeavyCost;

  [[gnu::noinline]] void Weigh(Lap lap);
  [[gnu::noinline]] void Remember(Bytes live, Range block);

  Laps laps_;
  Tally tally_;
  bool followed_ = false;
  bool missed_ = false;  // In this request.

  std::array<Cue, 16> recent_laps_{};
  size_t novel_laps_ = 0;
  int evidence_ = 0;  // The cost of laps that were seen before, less something for each other lap.
  int evidence_needed_ = kLeastEvidence;
  int costly_laps_ = 0;        // While followed.
  uint64_t most_detours_ = 0;  // In a lap.
  bool waits_ = false;
  Bytes peak_;

  const Bytes chunk_size_;
  absl::flat_hash_map<Cue, absl::InlinedVector<Place, 1>> places_;
  size_t place_count_ = 0;
  absl::flat_hash_set<Address> slots_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_SPACE_ROUTINE_H_
