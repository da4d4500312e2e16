// The heap: reports.

#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "lib/core/base/status.h"
#include "lib/core/heap/heap.h"

namespace unfrag::internal {
namespace {

constexpr std::array kBytesOfBlocks = {&Stats::live_bytes,     &Stats::sleeping_bytes,
                                       &Stats::growable_bytes, &Stats::dedicated_bytes,
                                       &Stats::exported_bytes, &Stats::overflow_live_bytes};

const Arena::Region* RegionAt(const Arena& arena, Address address) {
  for (const Arena::Region& region : arena.regions()) {
    if (region.slots().Contains(address)) return &region;
  }
  return nullptr;
}

}  // namespace

std::vector<SpanRecord> Heap::Spans(PoolId id) const {
  std::vector<SpanRecord> spans;
  const Section section(*this);
  const auto pool = pools_.find(id);
  if (pool == pools_.end()) return spans;
  for (const Arena& arena : pool->second.owned) {
    for (const Span* span : arena.Spans()) spans.push_back(RecordOf(arena, span));
  }
  return spans;
}

SpanRecord Heap::RecordOf(const Arena& arena, const Span* span) const {
  SpanRecord record = {arena.ref(), span->range(), span->state, span->pending,
                       span->before->Is(Span::State::kEdge)};
  if (!record.live()) return record;
  // A miss has taken it, and has yet to make it a block.
  if (*blocks_.Find(span->address) != span) {
    record.state = Span::State::kClaimedFree;
    return record;
  }
  record.requested = span->live.requested;
  record.flags = span->flags;
  if (span->Has(Span::kExtras)) record.extras = extras_.at(span->address);
  return record;
}

std::vector<Address> Heap::BackedSlots(ArenaRef arena) const {
  std::vector<Address> slots;
  const Bytes chunk = arena.chunk_size();
  const Section section(*this);
  for (const Span* span : Of(arena).Spans()) {
    if (span->Is(Span::State::kHole)) continue;
    for (Address slot = span->address.RoundUp(chunk); slot < span->end(); slot += chunk)
      slots.push_back(slot);
  }
  return slots;
}

Block Heap::Describe(const SpanRecord& block) const {
  return {block.range.begin.pointer(),
          block.requested,
          Canonical(streams_.HandleOf(block.pending.owner)),
          block.arena.pool,
          block.extras.tag,
          block.arena.kind.on_host()};
}

std::vector<Block> Heap::LargestBlocks(size_t count) const {
  std::vector<Block> blocks;
  for (const PoolRules& pool : Pools()) {
    for (const SpanRecord& span : Spans(pool.id)) {
      if (span.live() && !pool.asleep) blocks.push_back(Describe(span));
    }
  }
  const auto end = blocks.begin() + static_cast<ptrdiff_t>(std::min(count, blocks.size()));
  std::partial_sort(blocks.begin(), end, blocks.end(), [](const Block& a, const Block& b) {
    return std::pair(b.bytes, Address(a.address)) < std::pair(a.bytes, Address(b.address));
  });
  blocks.erase(end, blocks.end());
  return blocks;
}

std::optional<ArenaRef> Heap::ArenaAt(PoolId id, Address address) const {
  const Section section(*this);
  for (const Arena& arena : pools_.at(id).owned) {
    if (RegionAt(arena, address) != nullptr) return arena.ref();
  }
  return std::nullopt;
}

absl::StatusOr<Span*> Heap::Live(Address address) const {
  if (Span* block = *blocks_.Find(address); block != nullptr && !block->Has(Span::kFreed))
    return block;
  const auto refuse = [&](const std::string& why) {
    return absl::InvalidArgumentError(absl::StrFormat("%p %s", address.pointer(), why));
  };
  for (const auto& [id, pool] : pools_) {
    for (const Arena& arena : pool.owned) {
      const Arena::Region* region = RegionAt(arena, address);
      if (region == nullptr) continue;
      const Span* span = region->first_edge.after;
      while (span->end() <= address) span = span->after;
      if (!span->Is(Span::State::kLive) || span->address == address)
        return refuse("is not a live block: was it freed already?");
      return refuse(absl::StrFormat("points inside the block at %p, not to its start",
                                    span->address.pointer()));
    }
  }
  return refuse("is not a live block of this allocator");
}

absl::Status Heap::Audit() const {
  const Section section(*this);
  Stats recount;
  size_t with_extras = 0;
  for (const auto& [id, pool] : pools_) {
    for (const PoolArena& arena : pool.owned) {
      UNFRAG_TRY(arena.Audit());
      UNFRAG_AUDIT(arena.listed == listed_.contains({id, arena.index}));
      UNFRAG_AUDIT(arena.listed || !arena.lanes().any_pending());
      for (const Span* block : arena.Spans()) {
        if (!block->Is(Span::State::kLive)) continue;
        const uint64_t requested = block->live.requested;
        UNFRAG_AUDIT(*blocks_.Find(block->address) == block && block->live.arena == &arena);
        UNFRAG_AUDIT(Bytes(requested).RoundUp(kBlockStep) == block->size);
        UNFRAG_AUDIT(block->Has(Span::kAsleep) == pool.asleep);
        ++recount.live_blocks;
        (pool.asleep ? recount.sleeping_bytes : recount.live_bytes) += requested;
        if (!pool.asleep && block->Has(Span::kGrowable)) recount.growable_bytes += requested;
        if (!pool.asleep && arena.ref().kind.on_host()) recount.overflow_live_bytes += requested;
        if (arena.ref().kind.dedicated) recount.dedicated_bytes += requested;
        if (!block->Has(Span::kExtras)) continue;
        ++with_extras;
        if (extras_.at(block->address).exports > 0) recount.exported_bytes += requested;
      }
    }
  }
  UNFRAG_AUDIT(recount.live_blocks == blocks_.size() && with_extras == extras_.size());
  for (const auto field : kBytesOfBlocks) UNFRAG_AUDIT(recount.*field == counters_.*field);
  return absl::OkStatus();
}

void Heap::ReadCounters(Stats& stats) const {
  const Section section(*this);
  stats.live_blocks = blocks_.size();
  stats.peak_live_bytes = counters_.peak_live_bytes;
  stats.allocations = counters_.allocations;
  for (const auto field : kBytesOfBlocks) stats.*field = counters_.*field;
}

}  // namespace unfrag::internal
