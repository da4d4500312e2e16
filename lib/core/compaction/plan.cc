#include "lib/core/compaction/plan.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"

namespace unfrag::internal {
namespace {

// Hands out each donor at most once, and notes the evictions that this takes.
class DonorPicker {
 public:
  DonorPicker(const Scene& scene, Range keep, std::vector<Vacancy>& evictions)
      : scene_(scene), slot_(scene.chunk_size), keep_(keep.Outer(slot_)), evictions_(evictions) {}

  bool Take(const Chunk& chunk) {
    if (!scene_.donors.Offers(chunk) || (chunk.home && keep_.Contains(*chunk.home))) return false;
    if (!taken_.insert(&chunk).second) return false;
    if (chunk.home) {
      evictions_.push_back(*FirstEndingAfter(scene_.donors.spans(), *chunk.home));
      evictions_.back().range = Range::At(*chunk.home, slot_);
    }
    return true;
  }

  // Both add to `chunks` until there are `count`.
  void TakeSpares(size_t count, std::vector<const Chunk*>& chunks) {
    for (const Chunk* chunk : scene_.donors.spares()) {
      if (chunks.size() < count && Take(*chunk)) chunks.push_back(chunk);
    }
  }
  // Spans beside a hole go first, as taking them strands no new part of a chunk. Then short ones,
  // which are the least likely to serve a request where they lie. Chunks keep their order, so that
  // their aliases can be revived as a run.
  void TakeFromSpans(size_t count, std::vector<const Chunk*>& chunks) {
    if (chunks.size() == count) return;
    std::vector<Vacancy> spans = scene_.donors.spans();
    absl::c_stable_sort(spans, [](const Vacancy& a, const Vacancy& b) {
      return std::pair(b.holes_beside, a.range.size()) < std::pair(a.holes_beside, b.range.size());
    });
    for (const Vacancy& span : spans) {
      const auto first = std::ssize(chunks);
      for (Address end = span.range.end; end > span.range.begin && chunks.size() < count;
           end = end - slot_) {
        const Chunk* chunk = scene_.table.homes().at(end - slot_);
        if (Take(*chunk)) chunks.push_back(chunk);
      }
      std::reverse(chunks.begin() + first, chunks.end());
    }
  }

 private:
  const Scene& scene_;
  const Bytes slot_;
  const Range keep_;
  std::vector<Vacancy>& evictions_;
  absl::flat_hash_set<const Chunk*> taken_;
};

}  // namespace

// An alias that work still uses can be revived, unless the block needs its chunk in another place.
std::optional<Plan> PlanAnywhere(const Scene& scene, Bytes size, Bytes alignment) {
  for (const bool over_busy_aliases : {true, false}) {
    const std::optional<Range> block = FindWindow(scene, size, alignment, over_busy_aliases);
    if (!block) break;
    if (std::optional<Plan> plan = PlanAt(scene, *block)) return plan;
  }
  return std::nullopt;
}

std::optional<Plan> PlanAt(const Scene& scene, Range block) {
  const auto first = FirstEndingAfter(scene.vacancies, block.begin);
  std::vector<Address> slots;
  Address covered = block.begin;
  for (auto span = first; covered < block.end; covered = span++->range.end) {
    if (span == scene.vacancies.end() || span->range.begin > covered) return std::nullopt;
    if (!span->hole) continue;
    const Range gap = span->range.Intersect(block.Outer(scene.chunk_size));
    for (Address slot = gap.begin; slot < gap.end; slot += scene.chunk_size) slots.push_back(slot);
  }
  std::optional<Plan> plan = PlanFills(scene, slots, block);
  if (!plan) return plan;
  plan->claim = plan->block = block;
  plan->first = first->span;
  if (!slots.empty())
    plan->claim = {std::min(block.begin, slots.front()),
                   std::max(block.end, slots.back() + scene.chunk_size)};
  return plan;
}

std::optional<Plan> PlanFills(const Scene& scene, const std::vector<Address>& slots, Range keep) {
  Plan plan;
  DonorPicker picker(scene, keep, plan.evictions);
  size_t open = 0;
  for (const Address slot : slots) {
    const auto found = scene.table.aliases().find(slot);
    const Alias* alias = found == scene.table.aliases().end() ? nullptr : &found->second;
    if (alias != nullptr && alias->accessible && picker.Take(*alias->chunk)) {
      plan.fills.push_back({slot, Fill::Source::kRevived, alias->chunk});
      continue;
    }
    if (alias != nullptr && !scene.CanUnmap(*alias)) return std::nullopt;
    plan.fills.push_back({slot});
    ++open;
  }

  const Bytes slot_size = scene.chunk_size;
  std::vector<const Chunk*> moved;
  picker.TakeSpares(open, moved);
  const size_t eager = std::min(open - moved.size(), scene.growth.eager / slot_size);
  picker.TakeFromSpans(open - eager, moved);
  if (open - moved.size() > scene.growth.limit / slot_size) return std::nullopt;

  auto next = moved.begin();
  for (Fill& fill : plan.fills) {
    if (fill.chunk == nullptr && next != moved.end())
      fill = {fill.slot, Fill::Source::kMoved, *next++};
  }
  return plan;
}

}  // namespace unfrag::internal
