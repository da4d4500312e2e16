// The backing: what the memory is doing, as of the last poll.

#include <algorithm>

#include "lib/core/allocator/backing.h"
#include "lib/core/allocator/overflow.h"
#include "lib/core/base/status.h"

namespace unfrag::internal {
namespace {

// A request may be served from any arena. Free chunks of that arena's kind can be moved, and the
// others can be traded for new ones.
Bytes LargestRequest(Parts& parts, FreeChunks free, Bytes physical, Bytes capacity) {
  const bool remap = parts.options.remap;
  // Beyond the capacity, any free chunk may be given back before the request gets to it.
  if (remap && physical > capacity)
    return capacity.Beyond(physical.Beyond(free.all())).RoundDown(parts.small_kind().size);
  Bytes largest = free.longest_run;
  const PoolRules pool = *parts.heap.FindPool(PoolId::kDefault);
  for (const ArenaRef arena : pool.arenas) {
    if (arena.kind.on_host()) continue;
    const Bytes movable = remap ? free.by_kind[arena.kind] : Bytes();
    const Bytes kept = remap ? physical.Beyond(free.all() - movable) : physical;
    largest = std::max(largest, movable + capacity.Beyond(kept).RoundDown(arena.chunk_size()));
  }
  return largest;
}

Snapshot::Range DescribeSpan(Parts& parts, bool asleep, SpanRecord span) {
  Snapshot::Range range = {.address = span.range.begin.value(), .bytes = span.range.size().count()};
  if (span.live()) {
    range.state = asleep ? Snapshot::State::kAsleep : Snapshot::State::kLive;
    range.requested_bytes = span.requested;
    range.stream = Canonical(parts.streams.HandleOf(span.pending.owner));
    range.tag = std::move(span.extras.tag);
  } else if (span.state == Span::State::kFree && !asleep) {
    range.state = span.pending.settled() ? Snapshot::State::kFree : Snapshot::State::kPending;
    range.stream = parts.streams.HandleOf(span.pending.owner);
  }
  return range;
}

std::vector<Snapshot::Mapping> MappingsIn(const ChunkTable& table, Range range) {
  std::vector<Snapshot::Mapping> mappings;
  for (const auto& [address, chunk] : Within(table.homes(), range))
    mappings.push_back({address.value(), chunk->serial, false});
  for (const auto& [address, alias] : Within(table.aliases(), range))
    mappings.push_back({address.value(), alias.chunk->serial, true});
  absl::c_sort(mappings, [](const auto& a, const auto& b) { return a.address < b.address; });
  return mappings;
}

}  // namespace

absl::StatusOr<Usage> Backing::UsageFor(StreamId viewer) const {
  UNFRAG_ASSIGN(const Driver::MemoryInfo memory, parts_.driver.GetMemoryInfo());
  const FreeChunks free = reclaimer_.CountFree(Location::kDevice, viewer);
  const Bytes physical = chunks_.physical();
  const Capacity capacity = policy_.CapacityWith(physical, memory.free);
  const bool overflows =
      policy_.ran_short() && parts_.options.overflow_bytes > 0 && overflow_suspensions == 0;
  const Bytes usable = overflows ? capacity.outside_reserve : capacity.all;
  Bytes live;
  Bytes pinned;
  for (const PoolRules& pool : parts_.heap.Pools()) {
    for (const ArenaRef arena : pool.arenas) {
      if (pool.asleep || arena.kind.on_host()) continue;
      const ArenaFigures figures = parts_.heap.Measure(arena);
      live += figures.live;
      if (pool.pinned()) pinned += figures.backed - figures.live;
    }
  }
  const Bytes total = std::max(memory.total, physical + memory.free);
  // Hits go on while this counts, and the parts must add up all the same.
  const Bytes unused = physical - live - pinned;
  const Bytes idle = std::min(free.idle, unused);
  const Bytes pending = std::min(free.pending, unused - idle);
  return Usage{.device_bytes = total.count(),
               .live_bytes = live.count(),
               .pending_bytes = pending.count(),
               .pinned_bytes = pinned.count(),
               .stranded_bytes = (unused - idle - pending).count(),
               .idle_bytes = idle.count(),
               .others_bytes = (total - physical - memory.free).count(),
               .unclaimed_bytes = memory.free.count(),
               .capacity_bytes = capacity.all.count(),
               .largest_allocation_bytes = LargestRequest(parts_, free, physical, usable).count()};
}

absl::StatusOr<Situation> Backing::SituationFor(StreamId viewer) const {
  constexpr size_t kBlocksShown = 5;
  UNFRAG_ASSIGN(const Usage usage, UsageFor(viewer));
  Bytes unjoined;
  for (const ListedArena& listed : parts_.heap.ListedArenas()) {
    if (captures_.any() && !listed.lends) unjoined += parts_.heap.Measure(listed.arena).blocked;
  }
  return Situation{.options = parts_.options,
                   .stats = parts_.stats(),
                   .usage = usage,
                   .largest_blocks = parts_.heap.LargestBlocks(kBlocksShown),
                   .budget_bytes = policy_.budget().count(),
                   .capturing = captures_.any(),
                   .unjoined_bytes = unjoined.count(),
                   .host_chunk_bytes = parts_.granularity.host.count()};
}

absl::StatusOr<Snapshot> Backing::TakeSnapshot() const {
  UNFRAG_ASSIGN(const Usage usage, UsageFor(StreamId::kNone));
  Snapshot snapshot = {parts_.options.device, parts_.stats(), usage};
  for (const PoolRules& pool : parts_.heap.Pools()) {
    auto& regions =
        snapshot.pools.emplace_back(Snapshot::Pool{pool.id, pool.name, pool.pinned(), pool.asleep})
            .regions;
    for (SpanRecord& span : parts_.heap.Spans(pool.id)) {
      const ChunkKind kind = span.arena.kind;
      if (span.starts_region) {
        regions.push_back({.address = span.range.begin.value(),
                           .chunk_bytes = kind.size.count(),
                           .small_blocks = kind.small_blocks,
                           .overflow = kind.on_host()});
      }
      regions.back().bytes += span.range.size().count();
      regions.back().ranges.push_back(DescribeSpan(parts_, pool.asleep, std::move(span)));
    }
    for (Snapshot::Region& region : regions)
      region.mappings =
          MappingsIn(chunks_.table(), Range::At(Address(region.address), Bytes(region.bytes)));
  }
  return snapshot;
}

absl::Status Backing::Audit() const {
  const ChunkTable& table = chunks_.table();
  UNFRAG_TRY(table.Audit());
  UNFRAG_TRY(parts_.heap.Audit());
  // Exactly the slots outside holes have a chunk at home, and it is of the right kind.
  size_t backed_slots = 0;
  for (const PoolRules& pool : parts_.heap.Pools()) {
    for (const ArenaRef arena : pool.arenas) {
      if (pool.asleep) continue;
      for (const Address slot : parts_.heap.BackedSlots(arena)) {
        UNFRAG_AUDIT(table.homes().contains(slot) && table.homes().at(slot)->kind == arena.kind);
        ++backed_slots;
      }
    }
  }
  UNFRAG_AUDIT(backed_slots == table.homes().size());
  return absl::OkStatus();
}

}  // namespace unfrag::internal
