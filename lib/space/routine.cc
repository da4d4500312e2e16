#include "lib/space/routine.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"

namespace unfrag::internal {
namespace {

constexpr int kMostEvidenceNeeded = 1 << 13;
// Blocks that outlive a lap push others from their places, and that takes some laps to die down.
constexpr int kMostCostlyLaps = 48;
// Beyond this a request is not finding its old places, and looking at them all is slow.
constexpr size_t kMostPlacesPerCue = 16;
// Each scratch block at the ebb is a lap of its own. Only its remaps say anything: it grows while
// the host runs ahead, and it is quiet whatever the long laps do.
constexpr uint64_t kTellingLap = 16;
// A mapping costs the driver about as much as following adds to this many hits,
constexpr uint64_t kHitsPerMapping = 1024;
// or as this many detours, each of which takes the path of a miss.
constexpr uint64_t kDetoursPerMapping = 32;

}  // namespace

absl::Span<const Routine::Place> Routine::PlacesFor(Bytes live, Bytes size) const {
  const auto found = places_.find(laps_.NextCue(live, size));
  if (found == places_.end()) return {};
  return found->second;
}

void Routine::Forget() {
  followed_ = missed_ = waits_ = false;
  peak_ = Bytes();
  tally_ = {};
  evidence_ = costly_laps_ = 0;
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

void Routine::Weigh(Lap lap) {
  const Tally tally = std::exchange(tally_, {});
  if (!tally.remapped && lap.requests < kTellingLap) return;
  const bool heavy = tally.remapped && tally.mappings * kHitsPerMapping >= lap.requests;
  if (!absl::c_linear_search(recent_laps_, lap.cue)) {
    recent_laps_[novel_laps_++ % recent_laps_.size()] = lap.cue;
    evidence_ = std::max(0, evidence_ - kHeavyCost);
  } else if (tally.mappings > 0) {
    evidence_ = std::min(evidence_ + (heavy ? kHeavyCost : kLightCost), evidence_needed_);
  } else if (!tally.learned) {
    evidence_ = evidence_needed_ = kLeastEvidence;  // Following has paid.
  }
  if (!followed_) {
    followed_ = evidence_ == evidence_needed_;
    most_detours_ = tally.mappings * kDetoursPerMapping;
  } else if (evidence_ == 0 || (tally.mappings > 0 && ++costly_laps_ > kMostCostlyLaps)) {
    GiveUp();
  }
}

void Routine::Remember(Bytes live, Range block) {
  peak_ = std::max(peak_, live + block.size());
  const bool missed = std::exchange(missed_, false);
  auto& places = places_[laps_.so_far().cue];
  const bool detour = !places.empty() && places.front().address != block.begin;
  if (detour && ++tally_.detours > most_detours_) {
    GiveUp();
    return;
  }
  const auto same = [&](const Place& place) { return place.address == block.begin; };
  if (absl::c_any_of(places, same)) return;
  places.push_back({block.begin, missed});
  tally_.learned = true;
  const Range slots = block.Outer(chunk_size_);
  for (Address slot = slots.begin; slot < slots.end; slot += chunk_size_) slots_.insert(slot);
  if (places.size() > kMostPlacesPerCue || ++place_count_ > Laps::kLongest) GiveUp();
}

}  // namespace unfrag::internal
