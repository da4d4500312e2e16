#include "lib/core/allocator/usage.h"

#include <algorithm>

#include "lib/core/allocator/overflow.h"
#include "lib/core/base/status.h"
#include "lib/core/policy/footprint_policy.h"

namespace unfrag::internal {
namespace {

void AddFreeChunks(ChunkKind kind, Bytes all, Bytes idle, FreeChunks& free) {
  free.idle += idle;
  free.pending += all - idle;
  if (!kind.dedicated) free.by_kind[kind] += all;
}

// A request may be served from any arena. Free chunks of that arena's kind can be moved, and the
// others can be traded for new ones.
Bytes LargestRequest(const Parts& parts, FreeChunks free, Bytes physical, Bytes capacity) {
  const bool remap = parts.options.remap;
  // Beyond the capacity, any free chunk may be given back before the request gets to it.
  if (remap && physical > capacity)
    return capacity.Beyond(physical.Beyond(free.all())).RoundDown(parts.small_kind().size);
  Bytes largest = free.longest_run;
  for (const ArenaRef arena : parts.heap.ArenasOf(PoolId::kDefault)) {
    if (arena.kind.on_host()) continue;
    const Bytes movable = remap ? free.by_kind[arena.kind] : Bytes();
    const Bytes kept = remap ? physical.Beyond(free.all() - movable) : physical;
    largest = std::max(largest, movable + capacity.Beyond(kept).RoundDown(arena.chunk_size()));
  }
  return largest;
}

// The device's live bytes, and the free ones of pinned pools.
std::pair<Bytes, Bytes> CountOccupancy(const Heap& heap) {
  Bytes live;
  Bytes pinned;
  for (auto pool = heap.FindPool(PoolId::kDefault); pool; pool = heap.NextPool(pool->id)) {
    if (pool->asleep) continue;
    for (const ArenaRef arena : heap.ArenasOf(pool->id)) {
      if (arena.kind.on_host()) continue;
      const ArenaFigures figures = heap.Measure(arena);
      live += figures.live;
      if (pool->pinned()) pinned += figures.backed - figures.live;
    }
  }
  return {live, pinned};
}

Snapshot::Range DescribeSpan(const Parts& parts, bool asleep, SpanRecord span) {
  Snapshot::Range range = {.address = span.range.begin.value(), .bytes = span.range.size().count()};
  if (span.state == Span::State::kLive) {
    range.state = asleep ? Snapshot::State::kAsleep : Snapshot::State::kLive;
    range.requested_bytes = span.requested;
    range.stream = Canonical(parts.streams.HandleOf(span.pending.owner));
    range.tag = std::move(span.tag);
  } else if (span.state == Span::State::kFree && !asleep) {
    range.state = span.pending.settled() ? Snapshot::State::kFree : Snapshot::State::kPending;
    range.stream = parts.streams.HandleOf(span.pending.owner);
  }
  return range;
}

std::vector<Snapshot::Mapping> MappingsIn(const ChunkTable& table, Range range) {
  std::vector<Snapshot::Mapping> mappings;
  std::for_each(table.homes().lower_bound(range.begin), table.homes().lower_bound(range.end),
                [&](const auto& home) {
                  mappings.push_back({home.first.value(), home.second->serial, false});
                });
  std::for_each(table.aliases().lower_bound(range.begin), table.aliases().lower_bound(range.end),
                [&](const auto& alias) {
                  mappings.push_back({alias.first.value(), alias.second.chunk->serial, true});
                });
  std::sort(mappings.begin(), mappings.end(),
            [](const auto& a, const auto& b) { return a.address < b.address; });
  return mappings;
}

}  // namespace

FreeChunks CountFreeChunks(Heap& heap, const ChunkTable& table, Location location,
                           StreamId viewer) {
  FreeChunks free;
  for (const auto& [serial, chunk] : table.spares()) {
    if (chunk->kind.location != location) continue;
    const Bytes size = chunk->kind.size;
    AddFreeChunks(chunk->kind, size, chunk->pending.UsableBy(viewer) ? size : Bytes(), free);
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
      AddFreeChunks(arena.kind, run.Inner(arena.chunk_size()).size(), idle, free);
      longest = std::max(longest, run.size());
    }
    if (arena.pool == PoolId::kDefault) free.longest_run = std::max(free.longest_run, longest);
  }
  return free;
}

Marks AskPolicy(const Parts& parts, const FootprintPolicy& policy, Bytes held,
                uint64_t request_bytes, Bytes blocked) {
  const auto [live, peak] = parts.heap.LiveAndPeak();
  const Marks marks = policy.Decide({.request_bytes = request_bytes,
                                     .live_bytes = live.count(),
                                     .peak_live_bytes = peak.count(),
                                     .physical_bytes = held.count(),
                                     .blocked_bytes = blocked.count()},
                                    Bytes(request_bytes).RoundUp(parts.large_kind().size));
  parts.heap.MaintainEagerly(marks.maintain_eagerly);
  return marks;
}

Stats ReadStats(const Parts& parts) {
  Stats stats = parts.counters.Read();
  parts.heap.ReadCounters(stats);
  return stats;
}

Usage CountUsage(const Parts& parts, const ChunkTable& table, const Driver::MemoryInfo& memory,
                 const FootprintPolicy& policy, StreamId viewer) {
  const FreeChunks free = CountFreeChunks(parts.heap, table, Location::kDevice, viewer);
  const Bytes physical = table.held(Location::kDevice);
  const Capacity capacity = policy.CapacityWith(physical, memory.free);
  const bool overflows =
      policy.ran_short() && parts.options.overflow_bytes > 0 && overflow_suspensions == 0;
  const Bytes usable = overflows ? capacity.outside_reserve : capacity.all;
  const auto [live, pinned] = CountOccupancy(parts.heap);
  const Bytes total = std::max(memory.total, physical + memory.free);
  // Hits go on while this counts, and the parts must add up all the same.
  const Bytes unused = physical - live - pinned;
  const Bytes idle = std::min(free.idle, unused);
  const Bytes pending = std::min(free.pending, unused - idle);
  return {.device_bytes = total.count(),
          .live_bytes = live.count(),
          .pending_bytes = pending.count(),
          .pinned_bytes = pinned.count(),
          .stranded_bytes = (unused - idle - pending).count(),
          .idle_bytes = idle.count(),
          .others_bytes = (total - physical - memory.free).count(),
          .unclaimed_bytes = memory.free.count(),
          .capacity_bytes = capacity.all.count(),
          .largest_allocation_bytes = LargestRequest(parts, free, physical, usable).count()};
}

std::vector<Snapshot::Pool> DescribePools(const Parts& parts, const ChunkTable& table) {
  const Heap& heap = parts.heap;
  std::vector<Snapshot::Pool> pools;
  for (auto pool = heap.FindPool(PoolId::kDefault); pool; pool = heap.NextPool(pool->id)) {
    pools.push_back({pool->id, heap.NameOf(pool->id), pool->pinned(), pool->asleep});
    for (RegionRecord& region : heap.Regions(pool->id)) {
      Snapshot::Region& shown = pools.back().regions.emplace_back(
          Snapshot::Region{.address = region.slots.begin.value(),
                           .bytes = region.slots.size().count(),
                           .chunk_bytes = region.arena.chunk_size().count(),
                           .small_blocks = region.arena.kind.small_blocks,
                           .mappings = MappingsIn(table, region.slots),
                           .overflow = region.arena.kind.on_host()});
      for (SpanRecord& span : region.spans)
        shown.ranges.push_back(DescribeSpan(parts, pool->asleep, std::move(span)));
    }
  }
  return pools;
}

absl::Status AuditParts(const Parts& parts, const ChunkTable& table) {
  UNFRAG_TRY(table.Audit());
  Bytes physical;
  Bytes on_host;
  for (const auto& [serial, chunk] : table.chunks())
    (chunk.kind.on_host() ? on_host : physical) += chunk.kind.size;
  const Stats stats = parts.counters.Read();
  UNFRAG_AUDIT(physical.count() == stats.physical_bytes && on_host.count() == stats.overflow_bytes);

  const Heap& heap = parts.heap;
  UNFRAG_TRY(heap.Audit());
  // Exactly the slots outside holes have a chunk at home, and it is of the right kind.
  size_t backed_slots = 0;
  for (auto pool = heap.FindPool(PoolId::kDefault); pool; pool = heap.NextPool(pool->id)) {
    if (pool->asleep) continue;
    for (const RegionRecord& region : heap.Regions(pool->id)) {
      for (const Address slot : region.BackedSlots()) {
        const auto home = table.homes().find(slot);
        UNFRAG_AUDIT(home != table.homes().end() && home->second->kind == region.arena.kind);
        ++backed_slots;
      }
    }
  }
  UNFRAG_AUDIT(backed_slots == table.homes().size());
  return absl::OkStatus();
}

}  // namespace unfrag::internal
