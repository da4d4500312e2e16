#include "lib/core/compaction/plan.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "lib/core/policy/tuning.h"

namespace unfrag::internal {
namespace {

// Hands out each donor at most once, and notes the evictions that this takes.
class DonorPicker {
 public:
  DonorPicker(const Scene& scene, Range keep, std::vector<Extent>& evictions)
      : scene_(scene), slot_(scene.chunk_size), keep_(keep.Outer(slot_)), evictions_(evictions) {}

  bool Take(const Chunk& chunk) {
    if (!scene_.donors.Offers(chunk) || (chunk.home && keep_.Contains(*chunk.home))) return false;
    if (!taken_.insert(&chunk).second) return false;
    if (!chunk.home) return true;
    const Vacancy& source = *scene_.donors.SpanAt(*chunk.home);
    const Range slot = Range::At(*chunk.home, slot_);
    Extent* last = evictions_.empty() ? nullptr : &evictions_.back();
    if (last != nullptr && last->span == source.span && last->range.end == slot.begin) {
      last->range.end = slot.end;
    } else {
      evictions_.push_back({source.arena, source.span, slot});
    }
    return true;
  }

  std::vector<const Chunk*> TakeSpares(size_t count) {
    std::vector<const Chunk*> chunks;
    for (const Chunk* chunk : scene_.donors.spares()) {
      if (chunks.size() == count) break;
      if (Take(*chunk)) chunks.push_back(chunk);
    }
    return chunks;
  }

  // Spans beside a hole go first, as taking them strands no new part of a chunk. Then short ones,
  // which are the least likely to serve a request where they lie. Chunks keep their order, so that
  // their aliases can be revived as a run.
  void TakeFromSpans(size_t count, std::vector<const Chunk*>& chunks) {
    if (count == 0) return;
    std::vector<const Vacancy*> spans;
    for (const Vacancy& span : scene_.donors.spans()) spans.push_back(&span);
    std::stable_sort(spans.begin(), spans.end(), [&](const Vacancy* a, const Vacancy* b) {
      return std::pair(-a->holes_beside, a->range.size()) <
             std::pair(-b->holes_beside, b->range.size());
    });
    for (const Vacancy* span : spans) {
      const size_t first = chunks.size();
      const Range whole = span->whole_chunks();
      for (Address end = whole.end; end > whole.begin && count > 0; end = end - slot_) {
        const Chunk* chunk = scene_.table.homes().at(end - slot_);
        if (!Take(*chunk)) continue;
        chunks.push_back(chunk);
        --count;
      }
      std::reverse(chunks.begin() + static_cast<ptrdiff_t>(first), chunks.end());
    }
  }

 private:
  const Scene& scene_;
  const Bytes slot_;
  const Range keep_;
  std::vector<Extent>& evictions_;
  absl::flat_hash_set<const Chunk*> taken_;
};

}  // namespace

Range Plan::Claimed(Bytes chunk_size) const {
  if (block.empty() || fills.empty()) return block;
  return {std::min(block.begin, fills.front().slot),
          std::max(block.end, fills.back().slot + chunk_size)};
}

std::optional<Plan> PlanCheapest(const Scene& scene, std::vector<Window> windows, Growth growth) {
  // Driver time decides, while there is room to grow. After that, chunks are the scarcer.
  const auto rank = [&](const Window& window) {
    const bool scarce = growth.eager < window.block.size();
    return std::tuple(scarce ? window.spent : Bytes(), window.cost, window.block.begin);
  };
  const auto dearer = [&](const Window& a, const Window& b) { return rank(a) > rank(b); };
  int fragile_tries = kFragileTries;
  std::make_heap(windows.begin(), windows.end(), dearer);
  for (; !windows.empty(); windows.pop_back()) {
    std::pop_heap(windows.begin(), windows.end(), dearer);
    const Window& window = windows.back();
    if (window.spent > growth.limit + scene.donors.total()) continue;
    if (window.fragile && fragile_tries-- <= 0) continue;
    if (auto plan = PlanAt(scene, window.block, growth)) return plan;
  }
  return std::nullopt;
}

std::optional<Plan> PlanAt(const Scene& scene, Range block, Growth growth) {
  const auto first =
      std::partition_point(scene.vacancies.begin(), scene.vacancies.end(),
                           [&](const Vacancy& span) { return span.range.end <= block.begin; });
  std::vector<Address> slots;
  Address covered = block.begin;
  for (auto span = first; covered < block.end; covered = span++->range.end) {
    if (span == scene.vacancies.end() || span->range.begin > covered) return std::nullopt;
    if (!span->hole) continue;
    const Range gap = span->range.Intersect(block.Outer(scene.chunk_size));
    for (Address slot = gap.begin; slot < gap.end; slot += scene.chunk_size) slots.push_back(slot);
  }
  std::optional<Plan> plan = PlanFills(scene, slots, block, growth);
  if (plan) {
    plan->block = block;
    plan->hint = first->span;
  }
  return plan;
}

std::optional<Plan> PlanFills(const Scene& scene, const std::vector<Address>& slots, Range keep,
                              Growth growth) {
  Plan plan;
  DonorPicker picker(scene, keep, plan.evictions);
  size_t open = 0;
  for (const Address slot : slots) {
    Fill& fill = plan.fills.emplace_back(Fill{slot});
    if (const auto found = scene.table.aliases().find(slot); found != scene.table.aliases().end()) {
      const Alias& alias = found->second;
      fill.revive = alias.accessible && picker.Take(*alias.chunk);
      fill.unmap_first = !fill.revive;
      if (fill.revive) fill.chunk = alias.chunk;
      if (fill.unmap_first && !scene.CanUnmap(alias)) return std::nullopt;
    }
    if (!fill.revive) ++open;
  }

  const Bytes slot_size = scene.chunk_size;
  std::vector<const Chunk*> moved = picker.TakeSpares(open);
  const size_t eager = std::min(open - moved.size(), growth.eager / slot_size);
  picker.TakeFromSpans(open - moved.size() - eager, moved);
  if (open - moved.size() > growth.limit / slot_size) return std::nullopt;

  auto next = moved.begin();
  for (Fill& fill : plan.fills) {
    if (!fill.revive && next != moved.end()) fill.chunk = *next++;
  }
  return plan;
}

}  // namespace unfrag::internal
