// The heap: reports.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "lib/core/base/status.h"
#include "lib/core/heap/heap.h"

namespace unfrag::internal {
namespace {

const Arena::Region* RegionAt(const Arena& arena, Address address) {
  for (const Arena::Region& region : arena.regions()) {
    if (region.slots().Contains(address)) return &region;
  }
  return nullptr;
}

}  // namespace

std::vector<RegionRecord> Heap::Regions(PoolId id) const {
  std::vector<RegionRecord> regions;
  const Section section(*this);
  const auto pool = pools_.find(id);
  if (pool == pools_.end()) return regions;
  for (const auto& arena : pool->second.arenas) {
    for (const Arena::Region& region : arena->regions()) {
      regions.push_back({arena->ref(), region.slots()});
      for (const Span* span = region.first_edge.after; span != &region.last_edge;
           span = span->after)
        regions.back().spans.push_back(RecordOf(span));
    }
  }
  return regions;
}

SpanRecord Heap::RecordOf(const Span* span) const {
  SpanRecord record = {span->range(), span->state, span->pending};
  if (!span->Is(Span::State::kLive)) return record;
  // A miss has taken it, and has yet to make it a block.
  if (*blocks_.Find(span->address) != span) return {span->range(), Span::State::kClaimedFree};
  record.requested = span->live.requested;
  if (const Extras* extras = FindExtras(span)) {
    record.exported = extras->exports > 0;
    record.tag = extras->tag;
    record.saved = extras->saved;
  }
  return record;
}

std::vector<Block> Heap::LargestBlocks(size_t count) const {
  std::vector<Block> blocks;
  for (auto pool = FindPool(PoolId::kDefault); pool; pool = NextPool(pool->id)) {
    if (pool->asleep) continue;
    for (RegionRecord& region : Regions(pool->id)) {
      for (SpanRecord& span : region.spans) {
        if (span.state != Span::State::kLive) continue;
        blocks.push_back({span.range.begin.pointer(), span.requested,
                          Canonical(streams_.HandleOf(span.pending.owner)), pool->id,
                          std::move(span.tag), region.arena.kind.on_host()});
      }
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
  const auto pool = pools_.find(id);
  if (pool == pools_.end()) return std::nullopt;
  for (const auto& arena : pool->second.arenas) {
    if (RegionAt(*arena, address) != nullptr) return arena->ref();
  }
  return std::nullopt;
}

absl::Status Heap::NoSuchBlock(Address address) const {
  const auto refuse = [&](const std::string& why) {
    return absl::InvalidArgumentError(absl::StrFormat("%p %s", address.pointer(), why));
  };
  for (auto pool = FindPool(PoolId::kDefault); pool; pool = NextPool(pool->id)) {
    if (!ArenaAt(pool->id, address)) continue;
    for (const RegionRecord& region : Regions(pool->id)) {
      for (const SpanRecord& span : region.spans) {
        if (span.state == Span::State::kLive && span.range.Contains(address) &&
            span.range.begin != address) {
          return refuse(absl::StrFormat("points inside the block at %p, not to its start",
                                        span.range.begin.pointer()));
        }
      }
    }
    return refuse("is not a live block: was it freed already?");
  }
  return refuse("is not a live block of this allocator");
}

absl::Status Heap::Audit() const {
  const Section section(*this);
  Stats recount;
  size_t with_extras = 0;
  for (const auto& [id, pool] : pools_) {
    for (const auto& arena : pool.arenas) {
      UNFRAG_TRY(arena->Audit());
      UNFRAG_AUDIT(arena->listed == listed_.contains({id, arena->index}));
      UNFRAG_AUDIT(arena->listed || !arena->lanes().any_pending());
      std::vector<const Span*> blocks;
      arena->ForEachSpan([&](const Span* span) {
        if (span->Is(Span::State::kLive)) blocks.push_back(span);
      });
      for (const Span* block : blocks) {
        const uint64_t requested = block->live.requested;
        UNFRAG_AUDIT(*blocks_.Find(block->address) == block && block->live.arena == arena.get());
        UNFRAG_AUDIT(Bytes(requested).RoundUp(kBlockStep) == block->size);
        UNFRAG_AUDIT(block->Has(Span::kAsleep) == pool.asleep);
        (pool.asleep ? recount.sleeping_bytes : recount.live_bytes) += requested;
        if (!pool.asleep && block->Has(Span::kGrowable)) recount.growable_bytes += requested;
        if (!pool.asleep && arena->ref().kind.on_host()) recount.overflow_live_bytes += requested;
        if (arena->ref().kind.dedicated) recount.dedicated_bytes += requested;
        if (const Extras* extras = FindExtras(block)) {
          ++with_extras;
          if (extras->exports > 0) recount.exported_bytes += requested;
        }
      }
      recount.live_blocks += blocks.size();
    }
  }
  UNFRAG_AUDIT(recount.live_blocks == blocks_.size() && with_extras == extras_.size());
  UNFRAG_AUDIT(recount.live_bytes == counters_.live_bytes);
  UNFRAG_AUDIT(recount.sleeping_bytes == counters_.sleeping_bytes);
  UNFRAG_AUDIT(recount.growable_bytes == counters_.growable_bytes);
  UNFRAG_AUDIT(recount.dedicated_bytes == counters_.dedicated_bytes);
  UNFRAG_AUDIT(recount.overflow_live_bytes == counters_.overflow_live_bytes);
  UNFRAG_AUDIT(recount.exported_bytes == counters_.exported_bytes);
  return absl::OkStatus();
}

}  // namespace unfrag::internal
