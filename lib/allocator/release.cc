#include "lib/allocator/release.h"

#include <algorithm>

#include "lib/base/status.h"

namespace unfrag::internal {
namespace {

void Vacate(Engine& engine, std::vector<Extent> extents)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow, engine.hot) {
  for (const Extent& extent : extents) {
    engine.books.Note(Event::Kind::kVacate, extent.range, StreamId::kNone, extent.arena->pool());
  }
  Evict(std::move(extents), engine.chunks.table());
}

void AbandonEmptyRegions(Engine& engine, Arena& arena, const Progress& done)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow, engine.hot) {
  const auto& aliases = engine.chunks.table().aliases();
  const auto idle = [&](Range region) {
    return std::all_of(aliases.lower_bound(region.begin), aliases.lower_bound(region.end),
                       [&](const auto& alias) { return done.Covers(alias.second.users); });
  };
  for (const Range region : arena.DropEmptyRegions(idle)) engine.chunks.Abandon(region);
}

}  // namespace

absl::Status ReleaseChunks(Engine& engine, Bytes keep, std::optional<ChunkKind> spared) {
  Bytes excess = engine.chunks.physical().Beyond(keep);
  if (excess.empty()) return absl::OkStatus();
  const auto wanted = [&](ChunkKind kind) { return !(spared && spared->Accepts(kind)); };
  const ChunkTable& table = engine.chunks.table();
  std::vector<Chunk*> chunks;
  for (const auto& [serial, chunk] : table.spares()) {
    if (excess.empty() || !wanted(chunk->kind) || !chunk->pending.settled()) continue;
    chunks.push_back(chunk);
    excess = excess.Beyond(chunk->kind.size);
  }
  {
    const Guard hot(engine.hot);
    std::vector<Extent> evictions;
    for (Arena* arena : engine.books.LendingArenas()) {
      if (!wanted(arena->kind())) continue;
      for (Extent extent : SettledExtents(*arena)) {
        if (excess.empty()) break;
        const Bytes taken = std::min(extent.range.size(), excess.RoundUp(arena->chunk_size()));
        extent.range.begin = extent.range.end - taken;
        excess = excess.Beyond(taken);
        evictions.push_back(extent);
        table.ListHomes(extent.range, chunks);
      }
    }
    Vacate(engine, std::move(evictions));
  }
  return ReleaseSpares(engine, chunks);
}

absl::Status ReleaseSpares(Engine& engine, const std::vector<Chunk*>& chunks) {
  const Bytes before = engine.chunks.physical();
  absl::Status status;
  for (Chunk* chunk : chunks) status.Update(engine.chunks.Release(chunk));
  if (const Bytes released = before - engine.chunks.physical(); !released.empty()) {
    const Guard hot(engine.hot);
    engine.books.Note(Event::Kind::kRelease, Range::At(Address(), released));
  }
  return status;
}

absl::Status RetireAliases(Engine& engine, const Progress& done, size_t keep) {
  const auto& aliases = engine.chunks.table().aliases();
  std::vector<std::pair<uint64_t, Address>> idle;
  for (const auto& [address, alias] : aliases) {
    if (done.Covers(alias.users)) idle.emplace_back(alias.serial, address);
  }
  std::sort(idle.begin(), idle.end());
  for (const auto& [serial, address] : idle) {
    if (aliases.size() <= keep) break;
    UNFRAG_TRY(engine.chunks.Unmap(address));
  }
  return absl::OkStatus();
}

absl::Status ReleaseRegions(Engine& engine, const Progress& done) {
  {
    const Guard hot(engine.hot);
    for (const auto& [id, pool] : engine.books.pools()) {
      if (!pool->lends() || pool->purpose != Pool::Purpose::kGeneral) continue;
      for (Arena* arena : pool->arenas()) AbandonEmptyRegions(engine, *arena, done);
    }
  }
  return engine.chunks.FreeAbandoned();
}

absl::Status ReclaimAddresses(Engine& engine, const Progress& done) {
  if (engine.options.remap) {
    const Guard hot(engine.hot);
    for (Arena* arena : engine.books.LendingArenas()) Vacate(engine, SettledExtents(*arena));
  }
  return ReleaseRegions(engine, done);
}

absl::Status RemoveDeadPools(Engine& engine, const Progress& done) {
  {
    const Guard hot(engine.hot);
    std::vector<PoolId> gone;
    for (const auto& [id, pool] : engine.books.pools()) {
      if (!pool->dead()) continue;
      for (Arena* arena : pool->arenas()) {
        Vacate(engine, SettledExtents(*arena));
        AbandonEmptyRegions(engine, *arena, done);
      }
      if (pool->small.regions().empty() && pool->large.regions().empty()) gone.push_back(id);
    }
    for (const PoolId id : gone) engine.books.RemovePool(id);
  }
  std::vector<Chunk*> useless;
  for (const auto& [serial, chunk] : engine.chunks.table().spares()) {
    if (chunk->kind.dedicated && chunk->pending.settled()) useless.push_back(chunk);
  }
  UNFRAG_TRY(ReleaseSpares(engine, useless));
  return engine.chunks.FreeAbandoned();
}

}  // namespace unfrag::internal
