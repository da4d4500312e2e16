#include "lib/space/routine.h"

#include <algorithm>

#include "absl/algorithm/container.h"

namespace unfrag::internal {
namespace {

constexpr int kMostEvidenceNeeded = 2048;
// Blocks that outlive a lap push others from their places, and that takes some laps to die down.
constexpr int kMostMappingLaps = 48;

}  // namespace

absl::Span<const Routine::Place> Routine::PlacesFor(Bytes live, Bytes size) const {
  const auto found = places_.find(laps_.NextCue(live, size));
  if (found == places_.end()) return {};
  return found->second;
}

bool Routine::GiveUp() {
  if (!std::exchange(followed_, false)) return false;
  places_ = {};
  slots_ = {};
  place_count_ = 0;
  evidence_ = mapping_laps_ = 0;
  evidence_needed_ = std::min(4 * evidence_needed_, kMostEvidenceNeeded);
  return true;
}

void Routine::Weigh(Cue lap) {
  const bool mapped = std::exchange(mapped_, false);
  const bool novel = !absl::c_linear_search(recent_laps_, lap);
  if (novel) recent_laps_[novel_laps_++ % recent_laps_.size()] = lap;
  if (!novel && !mapped) evidence_needed_ = kLeastEvidence;  // Following has paid.
  evidence_ = std::clamp(evidence_ + (novel ? -1 : 1), 0, evidence_needed_);
  if (!followed_) {
    followed_ = evidence_ == evidence_needed_;
  } else if (evidence_ == 0 || (mapped && ++mapping_laps_ > kMostMappingLaps)) {
    GiveUp();
  }
}

void Routine::Remember(Range block) {
  const bool missed = std::exchange(missed_, false);
  auto& places = places_[laps_.last_cue()];
  if (absl::c_any_of(places, [&](const Place& place) { return place.address == block.begin; }))
    return;
  places.push_back({block.begin, missed});
  const Range slots = block.Outer(chunk_size_);
  for (Address slot = slots.begin; slot < slots.end; slot += chunk_size_) slots_.insert(slot);
  if (++place_count_ > Laps::kLongest) GiveUp();
}

}  // namespace unfrag::internal
