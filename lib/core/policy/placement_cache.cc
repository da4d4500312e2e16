#include "lib/core/policy/placement_cache.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"

namespace unfrag::internal {

absl::Span<const PlacementCache::Place> PlacementCache::PlacesFor(Bytes live, Bytes size) const {
  const auto found = places_.find(iterations_.NextHash(live, size));
  if (found == places_.end()) return {};
  return found->second;
}

bool PlacementCache::Clear() {
  missed_ = waits_ = false;
  peak_ = Bytes();
  tally_ = {};
  evidence_ = costly_iterations_ = 0;
  places_.clear();
  place_count_ = 0;
  slots_.clear();
  return std::exchange(active_, false);
}

bool PlacementCache::Drop() {
  if (!active_) return false;
  Clear();
  ++drops_;
  evidence_needed_ = std::min(kEvidenceBackoff * evidence_needed_, kMostEvidence);
  return true;
}

void PlacementCache::Weigh(Iteration iteration) {
  const Tally tally = std::exchange(tally_, {});
  if (!tally.remapped && iteration.requests < kShortIteration) return;
  const bool heavy = tally.remapped && tally.mappings * kHitsPerMapping >= iteration.requests;
  if (!absl::c_linear_search(recent_, iteration.hash)) {
    recent_[novel_iterations_++ % recent_.size()] = iteration.hash;
    evidence_ = std::max(0, evidence_ - kHeavyCost);
  } else if (tally.mappings > 0) {
    evidence_ = std::min(evidence_ + (heavy ? kHeavyCost : kLightCost), evidence_needed_);
  } else if (!tally.learned) {
    evidence_ = evidence_needed_ = kLeastEvidence;  // Caching has paid.
  }
  if (!active_) {
    active_ = evidence_ == evidence_needed_;
    most_displaced_ = tally.mappings * kDisplacedPerMapping;
  } else if (evidence_ == 0 ||
             (tally.mappings > 0 && ++costly_iterations_ > kMostCostlyIterations)) {
    Drop();
  }
}

bool PlacementCache::Remember(Bytes live, Range block) {
  peak_ = std::max(peak_, live + block.size());
  const bool missed = std::exchange(missed_, false);
  auto& places = places_[iterations_.so_far().hash];
  const bool displaced = !places.empty() && places.front().address != block.begin;
  if (displaced && ++tally_.displaced > most_displaced_) {
    Drop();
    return false;
  }
  const auto same = [&](const Place& place) { return place.address == block.begin; };
  if (absl::c_any_of(places, same)) return true;
  places.push_back({block.begin, missed});
  tally_.learned = true;
  const Range slots = block.Outer(chunk_size_);
  for (Address slot = slots.begin; slot < slots.end; slot += chunk_size_) slots_.insert(slot);
  if (places.size() > kMostPlacesPerRequest || ++place_count_ > kLongestIteration) Drop();
  return false;
}

}  // namespace unfrag::internal
