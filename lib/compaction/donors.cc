#include "lib/compaction/donors.h"

#include <algorithm>

namespace unfrag::internal {

Donors::Donors(const std::vector<Arena*>& arenas, const ChunkTable& table, ChunkKind kind,
               std::optional<StreamId> taker)
    : kind_(kind), taker_(taker) {
  for (const auto& [serial, chunk] : table.spares()) {
    if (Offers(*chunk)) spares_.push_back(chunk);
  }
  total_ = kind.size * spares_.size();
  for (Arena* arena : arenas) {
    if (!kind.Accepts(arena->kind())) continue;
    arena->ForEachFree(kind.size, [&](Span* span) {
      const Range chunks = span->range().Inner(kind.size);
      if (chunks.empty() || !MayTake(span->pending)) return;
      extents_.push_back({arena, span, chunks});
      total_ += chunks.size();
    });
  }
  std::sort(extents_.begin(), extents_.end(),
            [](const Extent& a, const Extent& b) { return a.range.begin < b.range.begin; });
}

Bytes Donors::TotalWithin(Range block) const {
  const Range slots = block.Outer(kind_.size);
  Bytes within;
  for (auto extent = FirstEndingAfter(slots.begin);
       extent != extents_.end() && extent->range.begin < slots.end; ++extent) {
    within += extent->range.Intersect(slots).size();
  }
  return within;
}

bool Donors::Offers(const Chunk& chunk) const {
  if (chunk.home) return ExtentAt(*chunk.home) != nullptr;
  return kind_.Accepts(chunk.kind) && MayTake(chunk.pending);
}

const Extent* Donors::ExtentAt(Address address) const {
  const auto extent = FirstEndingAfter(address);
  return extent != extents_.end() && extent->range.Contains(address) ? &*extent : nullptr;
}

std::vector<Extent>::const_iterator Donors::FirstEndingAfter(Address address) const {
  return std::partition_point(extents_.begin(), extents_.end(),
                              [&](const Extent& extent) { return extent.range.end <= address; });
}

std::vector<Extent> SettledExtents(Arena& arena) {
  std::vector<Extent> extents;
  arena.ForEachSettled(arena.chunk_size(), [&](Span* span) {
    const Range chunks = span->range().Inner(arena.chunk_size());
    if (!chunks.empty()) extents.push_back({&arena, span, chunks});
  });
  return extents;
}

void Evict(std::vector<Extent> extents, ChunkTable& table) {
  // From the top down, so that each claim finds its range at once. Holes merge and so destroy
  // spans; hence all claims come first.
  std::sort(extents.begin(), extents.end(),
            [](const Extent& a, const Extent& b) { return a.range.begin > b.range.begin; });
  for (Extent& extent : extents) {
    extent.span = extent.arena->Claim(extent.span, extent.range);
    table.MoveOut(extent.range, extent.span->pending);
  }
  for (const Extent& extent : extents) extent.arena->MakeHole(extent.span, extent.range);
}

}  // namespace unfrag::internal
