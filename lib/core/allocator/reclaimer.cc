#include "lib/core/allocator/reclaimer.h"

#include <algorithm>

#include "lib/core/base/status.h"

namespace unfrag::internal {

absl::Status Reclaimer::ReleaseChunks(Bytes keep, Location location,
                                      absl::FunctionRef<bool(ChunkKind)> among) {
  Bytes excess = chunks_.held(location).Beyond(keep);
  if (excess.empty()) return absl::OkStatus();
  const auto wanted = [&](ChunkKind kind) { return kind.location == location && among(kind); };
  std::vector<const Chunk*> chunks;
  for (const auto& [serial, chunk] : chunks_.table().spares()) {
    if (excess.empty() || !wanted(chunk->kind) || !chunk->pending.settled()) continue;
    chunks.push_back(chunk);
    excess = excess.Beyond(chunk->kind.size);
  }
  for (const ListedArena& listed : parts_.heap.ListedArenas()) {
    if (excess.empty() || !listed.lends || !wanted(listed.arena.kind)) continue;
    const std::vector<Extent> evicted = parts_.heap.EvictSettled(listed.arena, excess);
    for (const Extent& extent : evicted) {
      chunks_.table().ListHomes(extent.range, chunks);
      excess = excess.Beyond(extent.range.size());
    }
    MoveOut(evicted);
  }
  return ReleaseSpares(chunks);
}

absl::Status Reclaimer::ReleaseSpares(const std::vector<const Chunk*>& chunks) {
  if (chunks.empty()) return absl::OkStatus();
  const Bytes before = chunks_.physical();
  absl::Status status;
  for (const Chunk* chunk : chunks) status.Update(chunks_.Release(chunk));
  if (const Bytes released = before - chunks_.physical(); !released.empty())
    parts_.journal.Add(Event::Kind::kRelease, Range::At(Address(), released));
  return status;
}

absl::Status Reclaimer::RetireAliases(const StreamProgress& progress, size_t keep) {
  const auto& aliases = chunks_.table().aliases();
  std::vector<std::pair<uint64_t, Address>> idle;
  for (const auto& [address, alias] : aliases) {
    if (alias.Idle(progress)) idle.emplace_back(alias.serial, address);
  }
  std::sort(idle.begin(), idle.end());
  for (const auto& [serial, address] : idle) {
    if (aliases.size() <= keep) break;
    UNFRAG_TRY(chunks_.Unmap(address));
  }
  return absl::OkStatus();
}

absl::Status Reclaimer::ReleaseRegions(const StreamProgress& progress) {
  const Heap& heap = parts_.heap;
  for (auto pool = heap.FindPool(PoolId::kDefault); pool; pool = heap.NextPool(pool->id)) {
    if (!pool->lends() || pool->purpose != PoolRules::Purpose::kGeneral) continue;
    for (const ArenaRef arena : heap.ArenasOf(pool->id)) AbandonEmptyRegions(arena, progress);
  }
  return chunks_.FreeAbandoned();
}

absl::Status Reclaimer::ReclaimAddresses(const StreamProgress& progress) {
  for (const ListedArena& listed : parts_.heap.ListedArenas()) {
    if (parts_.options.remap && listed.lends) MoveOut(parts_.heap.EvictSettled(listed.arena));
  }
  return ReleaseRegions(progress);
}

absl::Status Reclaimer::RemoveDeadPools(const std::vector<ListedArena>& arenas,
                                        const StreamProgress& progress) {
  std::optional<PoolId> last;
  for (const ListedArena& listed : arenas) {
    const PoolId pool = listed.arena.pool;
    if (!listed.dead || std::exchange(last, pool) == pool) continue;
    for (const ArenaRef arena : parts_.heap.ArenasOf(pool)) {
      MoveOut(parts_.heap.EvictSettled(arena));
      AbandonEmptyRegions(arena, progress);
    }
    parts_.heap.RemovePool(pool);
  }
  std::vector<const Chunk*> useless;
  for (const auto& [serial, chunk] : chunks_.table().spares()) {
    if (chunk->kind.dedicated && chunk->pending.settled()) useless.push_back(chunk);
  }
  UNFRAG_TRY(ReleaseSpares(useless));
  return chunks_.FreeAbandoned();
}

void Reclaimer::MoveOut(const std::vector<Extent>& evicted, StreamId stream) {
  // A raw stream is fenced only at its frees, so nothing would show that it has passed this point.
  const bool attached = stream != StreamId::kNone &&
                        parts_.heap.AttachedId(parts_.streams.HandleOf(stream)) == stream;
  for (const Extent& extent : evicted) {
    const bool by_owner = attached && stream == extent.pending.owner;
    chunks_.table().MoveOut(extent.range, extent.pending,
                            by_owner ? parts_.streams.now() : kEndOfTime);
    if (!extent.arena.kind.on_host())
      parts_.journal.Add(Event::Kind::kVacate, extent.range, stream, extent.arena.pool);
  }
}

void Reclaimer::AbandonEmptyRegions(ArenaRef arena, const StreamProgress& progress) {
  const auto& aliases = chunks_.table().aliases();
  const auto idle = [&](const auto& alias) { return alias.second.Idle(progress); };
  for (const Range region : parts_.heap.EmptyRegions(arena)) {
    if (!std::all_of(aliases.lower_bound(region.begin), aliases.lower_bound(region.end), idle))
      continue;
    parts_.heap.DropRegion(arena, region);
    chunks_.Abandon(region);
  }
}

}  // namespace unfrag::internal
