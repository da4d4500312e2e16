#include "lib/core/allocator/reclaimer.h"

#include <algorithm>

#include "lib/core/base/status.h"

namespace unfrag::internal {

FreeChunks Reclaimer::CountFree(Location location, StreamId viewer) const {
  Heap& heap = parts_.heap;
  FreeChunks free;
  const auto add = [&](ChunkKind kind, Bytes all, Bytes idle) {
    free.idle += idle;
    free.pending += all - idle;
    if (!kind.dedicated) free.by_kind[kind] += all;
  };
  for (const auto& [serial, chunk] : chunks_.table().spares()) {
    if (chunk->kind.location != location) continue;
    const Bytes size = chunk->kind.size;
    add(chunk->kind, size, chunk->pending.UsableBy(viewer) ? size : Bytes());
  }
  for (const ListedArena& listed : heap.ListedArenas()) {
    const ArenaRef arena = listed.arena;
    if (!listed.lends || arena.kind.location != location) continue;
    // The many small settled spans between live blocks are never looked at.
    std::vector<Vacancy> spans =
        heap.Copy(arena, {.pending = Bytes(), .settled = arena.chunk_size(), .neighbours = true});
    SortByAddress(spans);
    Bytes longest = heap.AboutLongestSettled(arena);
    for (auto span = spans.begin(); span != spans.end();) {
      Range run = {span->range.begin, span->range.begin};
      Bytes idle;
      for (bool more = true; more && span != spans.end() && span->range.begin == run.end; ++span) {
        run.end = span->range.end;
        if (span->pending.UsableBy(viewer)) idle += span->whole_chunks().size();
        more = !span->ends_region;
      }
      add(arena.kind, run.Inner(arena.chunk_size()).size(), idle);
      longest = std::max(longest, run.size());
    }
    if (arena.pool == PoolId::kDefault) free.longest_run = std::max(free.longest_run, longest);
  }
  return free;
}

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
    for (const Chunk* chunk : MoveOut(parts_.heap.EvictSettled(listed.arena, excess))) {
      chunks.push_back(chunk);
      excess = excess.Beyond(chunk->kind.size);
    }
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
  std::vector<std::pair<Tick, Address>> idle;
  for (const auto& [address, alias] : aliases) {
    if (alias.Idle(progress)) idle.emplace_back(alias.mapped, address);
  }
  absl::c_sort(idle);
  for (const auto& [mapped, address] : idle) {
    if (aliases.size() > keep) UNFRAG_TRY(chunks_.Unmap(address));
  }
  return absl::OkStatus();
}

absl::Status Reclaimer::ReleaseRegions(const StreamProgress& progress) {
  for (const PoolRules& pool : parts_.heap.Pools()) {
    if (!pool.lends() || pool.purpose != PoolRules::Purpose::kGeneral) continue;
    for (const ArenaRef arena : pool.arenas) AbandonEmptyRegions(arena, progress);
  }
  return chunks_.FreeAbandoned();
}

absl::Status Reclaimer::ReclaimAddresses(const StreamProgress& progress) {
  for (const ListedArena& listed : parts_.heap.ListedArenas()) {
    if (parts_.options.remap && listed.lends) MoveOut(parts_.heap.EvictSettled(listed.arena));
  }
  return ReleaseRegions(progress);
}

absl::Status Reclaimer::RemoveDeadPools(absl::Span<const ListedArena> arenas,
                                        const StreamProgress& progress) {
  for (const ListedArena& listed : arenas) {
    // An earlier arena of the list may have taken its pool along.
    const auto pool = listed.dead ? parts_.heap.FindPool(listed.arena.pool) : std::nullopt;
    if (!pool) continue;
    for (const ArenaRef arena : pool->arenas) {
      MoveOut(parts_.heap.EvictSettled(arena));
      AbandonEmptyRegions(arena, progress);
    }
    parts_.heap.RemovePool(pool->id);
  }
  std::vector<const Chunk*> useless;
  for (const auto& [serial, chunk] : chunks_.table().spares()) {
    if (chunk->kind.dedicated && chunk->pending.settled()) useless.push_back(chunk);
  }
  UNFRAG_TRY(ReleaseSpares(useless));
  return chunks_.FreeAbandoned();
}

std::vector<const Chunk*> Reclaimer::MoveOut(const std::vector<Vacancy>& evicted, StreamId stream) {
  // A raw stream is fenced only at its frees, so nothing would show that it has passed this point.
  const bool attached = stream != StreamId::kNone &&
                        parts_.heap.AttachedId(parts_.streams.HandleOf(stream)) == stream;
  std::vector<const Chunk*> chunks;
  for (const Vacancy& extent : evicted) {
    const Tick vacated =
        attached && stream == extent.pending.owner ? parts_.streams.now() : kEndOfTime;
    absl::c_copy(chunks_.table().MoveOut(extent.range, extent.pending, vacated),
                 std::back_inserter(chunks));
    if (!extent.arena.kind.on_host())
      parts_.journal.Add(Event::Kind::kVacate, extent.range, stream, extent.arena.pool);
  }
  return chunks;
}

void Reclaimer::AbandonEmptyRegions(ArenaRef arena, const StreamProgress& progress) {
  const auto all_idle = [&](Range region) {
    return absl::c_all_of(Within(chunks_.table().aliases(), region),
                          [&](const auto& alias) { return alias.second.Idle(progress); });
  };
  for (const Range region : parts_.heap.DropEmptyRegions(arena, all_idle)) chunks_.Abandon(region);
}

}  // namespace unfrag::internal
