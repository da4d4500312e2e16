#include "lib/core/chunks/chunk_table.h"

#include <algorithm>

#include "lib/core/base/status.h"

namespace unfrag::internal {

void ChunkTable::ListHomes(Range range, std::vector<Chunk*>& chunks) const {
  std::for_each(homes_.lower_bound(range.begin), homes_.lower_bound(range.end),
                [&](const auto& home) { chunks.push_back(home.second); });
}

Chunk* ChunkTable::Add(Handle handle, ChunkKind kind) {
  const uint64_t serial = ++last_serial_;
  Chunk& chunk = chunks_[serial];
  chunk.serial = serial;
  chunk.handle = handle;
  chunk.kind = kind;
  return spares_[serial] = &chunk;
}

void ChunkTable::Remove(Chunk* chunk) {
  const uint64_t serial = chunk->serial;
  spares_.erase(serial);
  chunks_.erase(serial);
}

void ChunkTable::AddAlias(Address address, Chunk* chunk) {
  aliases_[address] = {.chunk = chunk, .serial = ++last_alias_};
  counters_.Update([](Stats& stats) { ++stats.stale_mappings; });
  chunk->aliases.push_back(address);
}

void ChunkTable::RemoveAlias(Address address) {
  const auto alias = aliases_.find(address);
  Chunk& chunk = *alias->second.chunk;
  if (chunk.origin == address) chunk.origin = chunk.home;
  auto& addresses = chunk.aliases;
  addresses.erase(std::find(addresses.begin(), addresses.end(), address));
  aliases_.erase(alias);
  counters_.Update([](Stats& stats) { --stats.stale_mappings; });
}

Pending ChunkTable::MoveIn(Address alias) {
  Chunk* chunk = aliases_.at(alias).chunk;
  const Address origin = chunk->origin.value_or(alias);
  RemoveAlias(alias);
  chunk->origin = origin;
  spares_.erase(chunk->serial);
  chunk->home = alias;
  homes_[alias] = chunk;
  return std::exchange(chunk->pending, {});
}

void ChunkTable::MoveOut(Range range, const Pending& pending) {
  for (auto home = homes_.lower_bound(range.begin); home != homes_.end() && home->first < range.end;
       home = homes_.erase(home)) {
    const auto [address, chunk] = *home;
    AddAlias(address, chunk);
    Alias& alias = aliases_.at(address);
    alias.users = pending;
    alias.accessible = true;
    chunk->home.reset();
    chunk->pending = pending;
    spares_[chunk->serial] = chunk;
  }
}

absl::Status ChunkTable::Audit() const {
  size_t aliases = 0;
  for (const auto& [serial, chunk] : chunks_) {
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
  return absl::OkStatus();
}

}  // namespace unfrag::internal
