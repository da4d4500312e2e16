#include "lib/allocator/census.h"

#include <algorithm>

#include "lib/base/status.h"

namespace unfrag::internal {
namespace {

// Visits each run of neighbouring free spans that is pending somewhere or is at least `least` long.
// The many small settled spans between live blocks are never looked at.
template <typename Visit>
void ForEachFreeRun(const Arena& arena, Bytes least, Visit visit) {
  const auto notable = [&](const Span* span) {
    return !span->pending.settled() || span->size >= least;
  };
  const auto from_first_notable = [&](const Span* span) {
    const Span* first = span;
    for (; first->before->Is(Span::State::kFree); first = first->before) {
      if (notable(first->before)) return;
    }
    while (span->after->Is(Span::State::kFree)) span = span->after;
    visit(first, Range{first->address, span->end()});
  };
  arena.ForEachPending(Bytes(), from_first_notable);
  arena.ForEachSettled(least, [&](const Span* span) {
    if (notable(span)) from_first_notable(span);
  });
}

void CountFreeChunks(const Engine& engine, ChunkKind kind, Bytes all, Bytes idle, Census& census) {
  census.idle += idle;
  census.pending += all - idle;
  if (engine.small_kind.Accepts(kind)) census.free_small += all;
  if (engine.large_kind.Accepts(kind)) census.free_large += all;
}

// A request may be served from either arena. Free chunks of that arena's kind can be moved, and
// the others can be traded for new ones.
Bytes LargestRequest(const Engine& engine, const Census& census, Bytes physical, Bytes capacity) {
  // Beyond the capacity, any free chunk may be given back before the request gets to it.
  if (engine.options.remap && physical > capacity) {
    return capacity.Beyond(physical - census.free()).RoundDown(engine.small_kind.size);
  }
  const auto served_by = [&](ChunkKind kind, Bytes movable) {
    if (!engine.options.remap) return capacity.Beyond(physical).RoundDown(kind.size);
    const Bytes kept = physical - (census.free() - movable);
    return movable + capacity.Beyond(kept).RoundDown(kind.size);
  };
  return std::max({census.longest_free_run, served_by(engine.small_kind, census.free_small),
                   served_by(engine.large_kind, census.free_large)});
}

Snapshot::Range DescribeSpan(const Engine& engine, const Pool& pool, const Span& span)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.hot) {
  Snapshot::Range range = {.address = span.address.value(), .bytes = span.size.count()};
  if (span.Is(Span::State::kLive)) {
    Block block = engine.books.Describe(span);
    range.state = pool.asleep ? Snapshot::State::kAsleep : Snapshot::State::kLive;
    range.requested_bytes = block.bytes;
    range.stream = block.stream;
    range.tag = std::move(block.tag);
  } else if (span.Is(Span::State::kFree) && !pool.asleep) {
    range.state = span.pending.settled() ? Snapshot::State::kFree : Snapshot::State::kPending;
    range.stream = engine.streams.HandleOf(span.pending.owner);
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

Stats ReadStats(const Engine& engine) {
  const Stats physical = engine.chunk_counters.Read();
  const Guard hot(engine.hot);
  Stats stats = engine.books.counters;
  stats.live_blocks = engine.books.block_count();
  stats.physical_bytes = physical.physical_bytes;
  stats.peak_physical_bytes = physical.peak_physical_bytes;
  stats.small_chunk_bytes = physical.small_chunk_bytes;
  stats.address_bytes = physical.address_bytes;
  stats.stale_mappings = physical.stale_mappings;
  stats.grown_bytes = physical.grown_bytes;
  stats.released_bytes = physical.released_bytes;
  stats.driver = physical.driver;
  return stats;
}

Census TakeCensus(Engine& engine) {
  Census census;
  for (const auto& [serial, chunk] : engine.chunks.table().spares()) {
    const Bytes size = chunk->kind.size;
    CountFreeChunks(engine, chunk->kind, size, chunk->pending.settled() ? size : Bytes(), census);
  }
  const Guard hot(engine.hot);
  for (const auto& [id, pool] : engine.books.pools()) {
    if (pool->asleep) continue;
    for (const Arena* arena : pool->arenas()) {
      census.live += arena->live_bytes();
      if (pool->pinned()) {
        census.pinned += arena->backed_bytes() - arena->live_bytes();
        continue;
      }
      const Bytes chunk = arena->chunk_size();
      Bytes longest = arena->AboutLongestSettled();
      ForEachFreeRun(*arena, chunk, [&](const Span* first, Range run) {
        Bytes idle;
        for (const Span* span = first; span->address < run.end; span = span->after) {
          if (span->pending.settled()) idle += span->range().Inner(chunk).size();
        }
        CountFreeChunks(engine, arena->kind(), run.Inner(chunk).size(), idle, census);
        longest = std::max(longest, run.size());
      });
      if (id == PoolId::kDefault)
        census.longest_free_run = std::max(census.longest_free_run, longest);
    }
  }
  return census;
}

absl::StatusOr<Usage> MeasureUsage(Engine& engine) {
  UNFRAG_ASSIGN(const Driver::MemoryInfo memory, engine.driver->GetMemoryInfo());
  const Census census = TakeCensus(engine);
  const Bytes physical = engine.chunks.physical();
  const Bytes capacity = engine.Capacity(memory);
  const Bytes total = std::max(memory.total, physical + memory.free);
  return Usage{
      .device_bytes = total.count(),
      .live_bytes = census.live.count(),
      .pending_bytes = census.pending.count(),
      .pinned_bytes = census.pinned.count(),
      .stranded_bytes = (physical - census.live - census.pinned - census.free()).count(),
      .idle_bytes = census.idle.count(),
      .others_bytes = (total - physical - memory.free).count(),
      .unclaimed_bytes = memory.free.count(),
      .capacity_bytes = capacity.count(),
      .largest_allocation_bytes = LargestRequest(engine, census, physical, capacity).count()};
}

absl::StatusOr<Situation> DescribeSituation(Engine& engine) {
  constexpr size_t kBlocksShown = 5;
  Situation situation = {.device = engine.options.device,
                         .stats = ReadStats(engine),
                         .budget_bytes = engine.budget.count(),
                         .headroom_bytes = engine.options.headroom_bytes,
                         .remap = engine.options.remap,
                         .capturing = !engine.captures.empty()};
  UNFRAG_ASSIGN(situation.usage, MeasureUsage(engine));
  const Guard hot(engine.hot);
  situation.largest_blocks = engine.books.LargestBlocks(kBlocksShown);
  return situation;
}

absl::StatusOr<Snapshot> MakeSnapshot(Engine& engine) {
  Snapshot snapshot = {.device = engine.options.device, .stats = ReadStats(engine)};
  UNFRAG_ASSIGN(snapshot.usage, MeasureUsage(engine));
  const Guard hot(engine.hot);
  for (const auto& [id, pool] : engine.books.pools()) {
    Snapshot::Pool& shown =
        snapshot.pools.emplace_back(Snapshot::Pool{id, pool->name, pool->pinned(), pool->asleep});
    for (const Arena* arena : pool->arenas()) {
      for (const Arena::Region& region : arena->regions()) {
        Snapshot::Region& part = shown.regions.emplace_back(
            Snapshot::Region{.address = region.slots().begin.value(),
                             .bytes = region.slots().size().count(),
                             .chunk_bytes = arena->chunk_size().count(),
                             .small_blocks = arena == &pool->small,
                             .mappings = MappingsIn(engine.chunks.table(), region.slots())});
        for (const Span* span = region.first_edge.after; span != &region.last_edge;
             span = span->after) {
          part.ranges.push_back(DescribeSpan(engine, *pool, *span));
        }
      }
    }
  }
  return snapshot;
}

absl::Status AuditEngine(Engine& engine) {
  const ChunkTable& table = engine.chunks.table();
  UNFRAG_TRY(table.Audit());
  Bytes physical;
  for (const auto& [serial, chunk] : table.chunks()) physical += chunk.kind.size;
  UNFRAG_AUDIT(physical == engine.chunks.physical());

  const Guard hot(engine.hot);
  UNFRAG_TRY(engine.books.Audit());
  // Exactly the slots outside holes have a chunk at home, and it is of the right size.
  size_t backed_slots = 0;
  for (const auto& [id, pool] : engine.books.pools()) {
    if (pool->asleep) continue;
    for (const Arena* arena : pool->arenas()) {
      for (const Address slot : arena->BackedSlots()) {
        const auto home = table.homes().find(slot);
        UNFRAG_AUDIT(home != table.homes().end() && home->second->kind.size == arena->chunk_size());
        ++backed_slots;
      }
    }
  }
  UNFRAG_AUDIT(backed_slots == table.homes().size());
  return absl::OkStatus();
}

}  // namespace unfrag::internal
