#include "lib/space/routine.h"

#include <utility>

#include "absl/algorithm/container.h"

namespace unfrag::internal {
namespace {

constexpr int kMostEvidenceNeeded = 1 << 13;
// Blocks that outlive a lap push others from their places, and that takes some laps to die down.
constexpr int kMostCostlyLaps = 48;

}  // namespace

absl::Span<const Routine::Place> Routine::PlacesFor(Bytes live, Bytes size) const {
  const auto found = places_.find(laps_.NextCue(live, size));
  if (found == places_.end()) return {};
  return found->second;
}

void Routine::Forget() {
  followed_ = missed_ = false;
  lap_cost_ = evidence_ = costly_laps_ = 0;
  places_ = {};
  place_count_ = 0;
  slots_ = {};
}

bool Routine::GiveUp() {
  if (!followed_) return false;
  Forget();
  evidence_needed_ = std::min(4 * evidence_needed_, kMostEvidenceNeeded);
  return true;
}

void Routine::Weigh(Cue lap) {
  const int cost = std::exchange(lap_cost_, 0);
  if (!absl::c_linear_search(recent_laps_, lap)) {
    recent_laps_[novel_laps_++ % recent_laps_.size()] = lap;
    evidence_ = std::max(0, evidence_ - kRemapCost);
  } else if (cost == 0) {
    evidence_ = evidence_needed_ = kLeastEvidence;  // Following has paid.
  } else {
    evidence_ = std::min(evidence_ + cost, evidence_needed_);
  }
  if (!followed_) {
    followed_ = evidence_ == evidence_needed_;
  } else if (evidence_ == 0 || (cost > 0 && ++costly_laps_ > kMostCostlyLaps)) {
    GiveUp();
  }
}

void Routine::Remember(Range block) {
  const bool missed = std::exchange(missed_, false);
  auto& places = places_[laps_.last_cue()];
  const auto same = [&](const Place& place) { return place.address == block.begin; };
  if (absl::c_any_of(places, same)) return;
  places.push_back({block.begin, missed});
  const Range slots = block.Outer(chunk_size_);
  for (Address slot = slots.begin; slot < slots.end; slot += chunk_size_) slots_.insert(slot);
  if (++place_count_ > Laps::kLongest) GiveUp();
}

}  // namespace unfrag::internal
