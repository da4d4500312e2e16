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
  for (const Vacancy& span : spans_) total_ += chunks_.emplace_back(span.whole_chunks()).size();
}

Bytes Donors::TotalWithin(Range block) const {
  const Range slots = block.Outer(kind_.size);
  Bytes within;
  for (size_t i = FirstEndingAfter(slots.begin); i < chunks_.size() && chunks_[i].begin < slots.end;
       ++i) {
    within += chunks_[i].Intersect(slots).size();
  }
  return within;
}

bool Donors::Offers(const Chunk& chunk) const {
  if (chunk.home) return SpanAt(*chunk.home) != nullptr;
  return kind_.Accepts(chunk.kind) && chunk.pending.UsableBy(taker_);
}

const Vacancy* Donors::SpanAt(Address address) const {
  const size_t i = FirstEndingAfter(address);
  return i < chunks_.size() && chunks_[i].Contains(address) ? &spans_[i] : nullptr;
}

size_t Donors::FirstEndingAfter(Address address) const {
  return std::partition_point(chunks_.begin(), chunks_.end(),
                              [&](Range chunks) { return chunks.end <= address; }) -
         chunks_.begin();
}

}  // namespace unfrag::internal
