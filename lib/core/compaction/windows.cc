#include "lib/core/compaction/windows.h"

#include <algorithm>
#include <tuple>

#include "lib/core/driver/costs.h"

namespace unfrag::internal {
namespace {

// The driver time to give one slot a chunk.
constexpr uint64_t kReviveCost = 1;
constexpr uint64_t kMapCost = cost::kMap + cost::kAccess;

// Consecutive addresses that one block could cover, in stretches whose slots cost the same.
class Run {
 public:
  Run(const Scene& scene, Bytes size, Bytes alignment)
      : scene_(scene), size_(size), alignment_(alignment) {}

  std::optional<Range> best() const {
    return best_ ? std::optional(Range::At(std::get<Address>(*best_), size_)) : std::nullopt;
  }

  // A free span costs nothing. Addresses that do not follow on start a new run.
  void Extend(Range range, uint64_t slot_cost) {
    if (range.empty()) return;
    if (!stretches_.empty() && stretches_.back().range.end != range.begin) Finish();
    if (!stretches_.empty() && stretches_.back().slot_cost == slot_cost) {
      stretches_.back().range.end = range.end;
    } else {
      stretches_.push_back(
          {range, slot_cost, stretches_.empty() ? Effort() : EffortUpTo(range.begin)});
    }
  }

  // Weighs the windows that start or end with a stretch. The far end of a region is no place for
  // one.
  void Finish(bool ends_region = false) {
    for (const Stretch& stretch : stretches_) {
      Weigh(Range::At(stretch.range.begin.RoundUp(alignment_), size_));
      const bool at_edge = ends_region && &stretch == &stretches_.back() && stretch.slot_cost != 0;
      if (!at_edge && stretch.range.end - stretches_.front().range.begin >= size_)
        Weigh(Range::At((stretch.range.end - size_).RoundDown(alignment_), size_));
    }
    stretches_.clear();
  }

 private:
  struct Effort {
    Bytes gaps;
    uint64_t cost = 0;
  };
  struct Stretch {
    Range range;
    uint64_t slot_cost = 0;
    Effort before;
  };

  void Weigh(Range block) {
    if (block.begin < stretches_.front().range.begin || block.end > stretches_.back().range.end)
      return;
    const Effort below = EffortUpTo(block.begin.RoundDown(scene_.chunk_size));
    const Effort through = EffortUpTo(block.end.RoundUp(scene_.chunk_size));
    const Bytes spent = through.gaps - below.gaps + scene_.donors.TotalWithin(block);
    // Driver time decides, while there is room to grow. After that, chunks are the scarcer.
    const std::tuple rank(scene_.growth.eager < size_ ? spent : Bytes(), through.cost - below.cost,
                          block.begin);
    if (spent <= scene_.growth.limit + scene_.donors.total())
      best_ = std::min(rank, best_.value_or(rank));
  }

  // From the start of the run.
  Effort EffortUpTo(Address end) const {
    const Stretch& last =
        *std::partition_point(stretches_.begin(), stretches_.end() - 1,
                              [&](const Stretch& s) { return s.range.end < end; });
    const Bytes gaps = last.slot_cost == 0 ? Bytes() : Range{last.range.begin, end}.size();
    return {last.before.gaps + gaps,
            last.before.cost + last.slot_cost * (gaps / scene_.chunk_size)};
  }

  const Scene& scene_;
  const Bytes size_;
  const Bytes alignment_;
  std::vector<Stretch> stretches_;
  std::optional<std::tuple<Bytes, uint64_t, Address>> best_;
};

void ExtendOverHole(const Scene& scene, Range hole, bool over_busy_aliases, Run& run) {
  Address next = hole.begin;
  for (const auto& [address, alias] : Within(scene.table.aliases(), hole)) {
    run.Extend({next, address}, kMapCost);
    next = address + scene.chunk_size;
    const bool revives = alias.accessible && scene.donors.Offers(*alias.chunk);
    if (scene.CanUnmap(alias) || (revives && over_busy_aliases))
      run.Extend({address, next}, revives ? kReviveCost : cost::kUnmap + kMapCost);
  }
  run.Extend({next, hole.end}, kMapCost);
}

}  // namespace

std::optional<Range> FindWindow(const Scene& scene, Bytes size, Bytes alignment,
                                bool over_busy_aliases) {
  Run run(scene, size, alignment);
  for (const Vacancy& span : scene.vacancies) {
    span.hole ? ExtendOverHole(scene, span.range, over_busy_aliases, run)
              : run.Extend(span.range, 0);
    if (span.ends_region) run.Finish(/*ends_region=*/true);
  }
  run.Finish();
  return run.best();
}

}  // namespace unfrag::internal
