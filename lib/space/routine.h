#ifndef UNFRAG_LIB_SPACE_ROUTINE_H_
#define UNFRAG_LIB_SPACE_ROUTINE_H_

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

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
// whose blocks all return to their places needs only mappings that exist. So once the same lap has
// needed new mappings several times, the routine is followed. A place is only a hint: whoever takes
// one checks that it is free, as for any other block.
class Routine {
 public:
  struct Place {
    Address address;
    bool missed = false;  // Whether the request that first got it was a miss.
  };

  explicit Routine(Bytes chunk_size) : chunk_size_(chunk_size) {}

  bool followed() const { return followed_; }
  // Oldest first. Taking the first that is free is a choice that later places cannot change.
  absl::Span<const Place> PlacesFor(Bytes live, Bytes size) const;
  // Whether a place lies on the slot, whose mapping should then stay as it is.
  bool Needs(Address slot) const { return slots_.contains(slot); }

  // For each request that is served, after the notes below.
  void Observe(Bytes live, Range block) {
    const std::optional<Cue> lap = laps_.Observe(live, block.size());
    if (lap && (mapped_ || followed_)) [[unlikely]] {
      Weigh(*lap);
    }
    if (followed_) [[unlikely]] {
      Remember(block);
    }
  }
  void NoteMiss() { missed_ = followed_; }
  void NoteNewMapping() { mapped_ = true; }

  // Forgets the places, and wants more evidence before the next try. False if none was under way.
  bool GiveUp();
  void Reset() { *this = Routine(chunk_size_); }

 private:
  static constexpr int kLeastEvidence = 2;

  [[gnu::noinline]] void Weigh(Cue lap);
  [[gnu::noinline]] void Remember(Range block);

  Laps laps_;
  bool followed_ = false;
  bool mapped_ = false;  // In this lap.
  bool missed_ = false;  // In this request.

  std::array<Cue, 16> recent_laps_{};
  size_t novel_laps_ = 0;
  int evidence_ = 0;  // Laps that were seen before, less those that were not.
  int evidence_needed_ = kLeastEvidence;
  int mapping_laps_ = 0;  // While followed.

  Bytes chunk_size_;
  absl::flat_hash_map<Cue, absl::InlinedVector<Place, 1>> places_;
  size_t place_count_ = 0;
  absl::flat_hash_set<Address> slots_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_SPACE_ROUTINE_H_
