#include "lib/core/chunks/chunk_table.h"

#include <algorithm>

#include "lib/core/base/status.h"

namespace unfrag::internal {

const Chunk* ChunkTable::Add(Handle handle, ChunkKind kind) {
  const uint64_t serial = ++last_serial_;
  Count(kind, +1);
  return spares_[serial] = &(chunks_[serial] = {serial, handle, kind});
}

void ChunkTable::Remove(const Chunk* chunk) {
  const uint64_t serial = chunk->serial;
  Count(chunk->kind, -1);
  spares_.erase(serial);
  chunks_.erase(serial);
}

Alias& ChunkTable::AddAlias(Address address, const Chunk* chunk, Tick mapped, bool accessible) {
  ++counters_.Lock()->stale_mappings;
  Writable(chunk).aliases.push_back(address);
  return aliases_[address] = {.chunk = chunk, .mapped = mapped, .accessible = accessible};
}

void ChunkTable::RemoveAlias(Address address) {
  const auto alias = aliases_.find(address);
  Chunk& chunk = Writable(alias->second.chunk);
  chunk.aliases.erase(std::find(chunk.aliases.begin(), chunk.aliases.end(), address));
  aliases_.erase(alias);
  --counters_.Lock()->stale_mappings;
}

Pending ChunkTable::MoveIn(Address address) {
  const Alias& alias = aliases_.at(address);
  Chunk& chunk = Writable(alias.chunk);
  chunk.mapped = alias.mapped;
  RemoveAlias(address);
  spares_.erase(chunk.serial);
  chunk.home = address;
  homes_[address] = &chunk;
  return std::exchange(chunk.pending, {});
}

std::vector<const Chunk*> ChunkTable::MoveOut(Range range, const Pending& pending, Tick vacated) {
  std::vector<const Chunk*> moved;
  for (auto home = homes_.lower_bound(range.begin); home != homes_.end() && home->first < range.end;
       home = homes_.erase(home)) {
    Chunk& chunk = Writable(home->second);
    Alias& alias = AddAlias(home->first, &chunk, chunk.mapped, /*accessible=*/true);
    alias.users = pending;
    alias.vacated = vacated;
    chunk.home.reset();
    chunk.pending = pending;
    moved.push_back(spares_[chunk.serial] = &chunk);
  }
  return moved;
}

void ChunkTable::ReviseSpares(absl::FunctionRef<Pending(const Chunk&)> revise) {
  for (const auto& [serial, chunk] : spares_) Writable(chunk).pending = revise(*chunk);
}

void ChunkTable::Count(ChunkKind kind, int change) {
  const uint64_t size = kind.size.count();
  const uint64_t held = (held_[static_cast<size_t>(kind.location)] += Bytes(change * size)).count();
  const auto stats = counters_.Lock();
  ++(change > 0 ? stats->driver.create : stats->driver.release);
  if (kind.on_host()) {
    stats->overflow_bytes = held;
    stats->peak_overflow_bytes = std::max(stats->peak_overflow_bytes, held);
    return;
  }
  stats->physical_bytes = held;
  stats->peak_physical_bytes = std::max(stats->peak_physical_bytes, held);
  if (kind.small_blocks) stats->small_chunk_bytes += change * size;
  (change > 0 ? stats->grown_bytes : stats->released_bytes) += size;
}

absl::Status ChunkTable::Audit() const {
  size_t aliases = 0;
  std::array<Bytes, 2> held;
  for (const auto& [serial, chunk] : chunks_) {
    held[static_cast<size_t>(chunk.kind.location)] += chunk.kind.size;
    UNFRAG_AUDIT(chunk.home.has_value() != spares_.contains(serial));
    if (chunk.home) {
      UNFRAG_AUDIT(homes_.contains(*chunk.home) && homes_.at(*chunk.home) == &chunk);
      UNFRAG_AUDIT(!aliases_.contains(*chunk.home));
    }
    for (const Address address : chunk.aliases) {
      UNFRAG_AUDIT(aliases_.contains(address) && aliases_.at(address).chunk == &chunk);
    }
    aliases += chunk.aliases.size();
  }
  UNFRAG_AUDIT(homes_.size() + spares_.size() == chunks_.size() && aliases == aliases_.size());
  const auto stats = counters_.Lock();
  UNFRAG_AUDIT(held == held_);
  UNFRAG_AUDIT(held == (std::array{Bytes(stats->physical_bytes), Bytes(stats->overflow_bytes)}));
  return absl::OkStatus();
}

}  // namespace unfrag::internal
