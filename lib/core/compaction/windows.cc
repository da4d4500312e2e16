#include "lib/core/compaction/windows.h"

#include <algorithm>

#include "lib/core/driver/costs.h"

namespace unfrag::internal {
namespace {

constexpr uint64_t kReviveCost = 1;
constexpr uint64_t kMapCost = cost::kMap + cost::kAccess;

// What it takes to use a stretch of addresses, per slot or summed over slots.
struct Effort {
  friend Effort operator+(Effort a, Effort b) {
    return {a.gaps + b.gaps, a.cost + b.cost, a.fragile + b.fragile};
  }
  friend Effort operator*(Effort a, uint64_t times) {
    return {a.gaps * times, a.cost * times, a.fragile * times};
  }
  friend bool operator==(Effort, Effort) = default;

  uint64_t gaps = 0;
  uint64_t cost = 0;
  uint64_t fragile = 0;
};

// Consecutive addresses that one block could cover, in stretches of equal effort.
class Run {
 public:
  Run(Bytes slot, Bytes size, Bytes alignment, std::vector<Window>& windows)
      : slot_(slot), size_(size), alignment_(alignment), windows_(windows) {}

  void Extend(const Vacancy* span, Range range, Effort per_slot) {
    if (range.empty()) return;
    if (stretches_.empty()) {
      stretches_.push_back({span, range, per_slot, {}});
    } else if (Stretch& last = stretches_.back(); last.span == span && last.per_slot == per_slot) {
      last.range.end = range.end;
    } else {
      stretches_.push_back({span, range, per_slot, EffortUpTo(last, last.range.end)});
    }
  }

  // Offers the run's windows, and starts a new run.
  void Finish() {
    if (stretches_.empty()) return;
    const Range whole = {stretches_.front().range.begin, stretches_.back().range.end};
    for (const Stretch& stretch : stretches_) {
      Offer(stretch.range.begin.RoundUp(alignment_), whole);
      // The far end of a region is no place to start.
      const bool at_edge = stretch.range.end == stretch.span->range.end &&
                           stretch.span->ends_region && stretch.per_slot.gaps != 0;
      if (!at_edge && stretch.range.end - whole.begin >= size_) {
        Offer((stretch.range.end - size_).RoundDown(alignment_), whole);
      }
    }
    stretches_.clear();
  }

 private:
  struct Stretch {
    const Vacancy* span;
    Range range;
    Effort per_slot;
    Effort before;  // Summed over the stretches before this one.
  };

  Effort EffortUpTo(const Stretch& stretch, Address end) const {
    return stretch.before + stretch.per_slot * (Range{stretch.range.begin, end}.size() / slot_);
  }

  const Stretch& StretchAt(Address address) const {
    return *std::partition_point(stretches_.begin(), stretches_.end(), [&](const Stretch& stretch) {
      return stretch.range.end <= address;
    });
  }

  void Offer(Address begin, Range whole) {
    const Range block = Range::At(begin, size_);
    if (block.begin < whole.begin || block.end > whole.end) return;
    const Stretch& first = StretchAt(block.begin);
    const Effort below = EffortUpTo(first, block.begin.RoundDown(slot_));
    const Effort through = EffortUpTo(StretchAt(block.end - Bytes(1)), block.end.RoundUp(slot_));
    windows_.push_back({.block = block,

                        .gaps = slot_ * (through.gaps - below.gaps),
                        .cost = through.cost - below.cost,
                        .fragile = through.fragile != below.fragile});
  }

  const Bytes slot_;
  const Bytes size_;
  const Bytes alignment_;
  std::vector<Window>& windows_;
  std::vector<Stretch> stretches_;
};

void ExtendOverHole(const Scene& scene, const Vacancy* hole, Run& run) {
  constexpr Effort kEmpty = {.gaps = 1, .cost = kMapCost};
  const auto& aliases = scene.table.aliases();
  Address next = hole->range.begin;
  for (auto entry = aliases.lower_bound(next);
       entry != aliases.end() && entry->first < hole->range.end; ++entry) {
    const auto& [address, alias] = *entry;
    run.Extend(hole, {next, address}, kEmpty);
    const Range slot = Range::At(address, scene.chunk_size);
    const bool can_unmap = scene.CanUnmap(alias);
    if (alias.accessible && scene.donors.Offers(*alias.chunk)) {
      run.Extend(hole, slot, {.gaps = 1, .cost = kReviveCost, .fragile = can_unmap ? 0U : 1U});
    } else if (can_unmap) {
      run.Extend(hole, slot, {.gaps = 1, .cost = cost::kUnmap + kMapCost});
    } else {
      run.Finish();
    }
    next = slot.end;
  }
  run.Extend(hole, {next, hole->range.end}, kEmpty);
}

}  // namespace

std::vector<Window> FindWindows(const Scene& scene, Bytes size, Bytes alignment) {
  std::vector<Window> windows;
  Run run(scene.chunk_size, size, alignment, windows);
  const Vacancy* last = nullptr;
  for (const Vacancy& span : scene.vacancies) {
    if (last != nullptr && (last->ends_region || last->range.end != span.range.begin)) run.Finish();
    span.hole ? ExtendOverHole(scene, &span, run) : run.Extend(&span, span.range, {});
    last = &span;
  }
  run.Finish();
  for (Window& window : windows)
    window.spent = window.gaps + scene.donors.TotalWithin(window.block);
  return windows;
}

}  // namespace unfrag::internal
