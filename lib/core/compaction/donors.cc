#include "lib/core/compaction/donors.h"

#include <algorithm>

namespace unfrag::internal {

Donors::Donors(std::vector<Vacancy> free, const ChunkTable& table, ChunkKind kind, StreamId taker)
    : kind_(kind), taker_(taker), spans_(std::move(free)) {
  for (const auto& [serial, chunk] : table.spares()) {
    if (Offers(*chunk)) spares_.push_back(chunk);
  }
  total_ = kind.size * spares_.size();
  std::erase_if(spans_, [&](const Vacancy& span) {
    return !kind.Accepts(span.arena.kind) || !span.pending.UsableBy(taker) ||
           span.whole_chunks().empty();
  });
  SortByAddress(spans_);
  for (Vacancy& span : spans_) total_ += (span.range = span.whole_chunks()).size();
}

Bytes Donors::TotalWithin(Range block) const {
  const Range slots = block.Outer(kind_.size);
  Bytes within;
  for (auto span = FirstEndingAfter(spans_, slots.begin);
       span != spans_.end() && span->range.begin < slots.end; ++span)
    within += span->range.Intersect(slots).size();
  return within;
}

bool Donors::Offers(const Chunk& chunk) const {
  if (!chunk.home) return kind_.Accepts(chunk.kind) && chunk.pending.UsableBy(taker_);
  const auto span = FirstEndingAfter(spans_, *chunk.home);
  return span != spans_.end() && span->range.Contains(*chunk.home);
}

}  // namespace unfrag::internal
