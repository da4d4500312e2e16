#include "segments.h"

namespace unfrag::torch_adapter {
namespace {

struct SegmentBuilder {
  DeviceIndex device;
  const Pools& pools;
  Ledger& ledger;

  std::vector<caching::SegmentInfo> segments;
  MempoolId_t pool = kNoPool;
  bool small_blocks = false;
  bool on_host = false;
  bool segment_is_open = false;

  void AddRange(const unfrag_snapshot_range& range) {
    if (range.state == UNFRAG_RANGE_UNMAPPED || range.state == UNFRAG_RANGE_ASLEEP) {
      segment_is_open = false;
      return;
    }
    if (!std::exchange(segment_is_open, true)) OpenSegment(range.address);
    caching::SegmentInfo& segment = segments.back();
    segment.total_size += range.bytes;
    if (range.state == UNFRAG_RANGE_LIVE) return AddLiveBlock(segment, range);
    if (segment.blocks.empty() || segment.blocks.back().allocated) segment.blocks.emplace_back();
    segment.blocks.back().size += range.bytes;
  }

  void OpenSegment(uint64_t address) {
    caching::SegmentInfo& segment = segments.emplace_back();
    segment.device = device;
    segment.address = address;
    segment.is_large = !small_blocks;
    segment.is_expandable = true;
    segment.owner_private_pool_id = on_host ? kOverflowPool : pool;
    // NCCL registers a pool's segments in this order, which must agree between ranks.
    segment.registration_counter = static_cast<int32_t>(segments.size());
  }

  void AddLiveBlock(caching::SegmentInfo& segment, const unfrag_snapshot_range& range) {
    caching::BlockInfo& info = segment.blocks.emplace_back();
    info.size = range.bytes;
    info.requested_size = range.requested_bytes;
    info.allocated = info.active = true;
    segment.allocated_size += info.size;
    segment.active_size += info.size;
    segment.requested_size += info.requested_size;

    const std::optional<Block> block = ledger.Find(reinterpret_cast<void*>(range.address));
    if (!block) return;
    info.context_when_allocated = block->stack;
    if (block->source == Source::kDedicated) {
      segment.is_expandable = false;
      segment.stream = block->stream;
      segment.owner_private_pool_id = block->pool;
    }
  }
};

struct FreeChunkCounter {
  unfrag_pool wanted;

  bool in_pool = false;
  uint64_t region = 0;
  uint64_t chunk_bytes = 1;
  uint64_t free_from = 0;  // In the region; always the start of a chunk.
  uint64_t total = 0;

  void AddRange(const unfrag_snapshot_range& range) {
    const uint64_t end = range.address + range.bytes - region;
    const bool is_free = range.state == UNFRAG_RANGE_FREE || range.state == UNFRAG_RANGE_PENDING;
    const uint64_t edge = (is_free ? end : end + chunk_bytes - 1) / chunk_bytes * chunk_bytes;
    if (edge <= free_from) return;
    if (is_free && in_pool) total += edge - free_from;
    free_from = edge;
  }
};

}  // namespace

std::vector<caching::SegmentInfo> DescribeSegments(DeviceIndex device, const Pools& pools,
                                                   Ledger& ledger) {
  unfrag_allocator* core = unfrag_shared_find(device);
  if (core == nullptr) return {};

  unfrag_snapshot_visitor visitor{sizeof visitor};
  visitor.pool = [](void* context, const unfrag_snapshot_pool* pool) {
    auto& builder = *static_cast<SegmentBuilder*>(context);
    builder.pool = builder.pools.IdOf(pool->id);
  };
  visitor.region = [](void* context, const unfrag_snapshot_region* region) {
    auto& builder = *static_cast<SegmentBuilder*>(context);
    builder.small_blocks = region->small_blocks != 0;
    builder.on_host = region->overflow != 0;
    builder.segment_is_open = false;
  };
  visitor.range = [](void* context, const unfrag_snapshot_range* range) {
    static_cast<SegmentBuilder*>(context)->AddRange(*range);
  };
  SegmentBuilder builder{device, pools, ledger};
  Check(unfrag_visit_snapshot(core, &visitor, &builder));
  return std::move(builder.segments);
}

uint64_t FreeChunkBytes(DeviceIndex device, unfrag_pool pool) {
  unfrag_snapshot_visitor visitor{sizeof visitor};
  visitor.pool = [](void* context, const unfrag_snapshot_pool* next) {
    auto& counter = *static_cast<FreeChunkCounter*>(context);
    counter.in_pool = next->id == counter.wanted;
  };
  visitor.region = [](void* context, const unfrag_snapshot_region* region) {
    auto& counter = *static_cast<FreeChunkCounter*>(context);
    counter.region = region->address;
    counter.chunk_bytes = region->chunk_bytes;
    counter.free_from = 0;
  };
  visitor.range = [](void* context, const unfrag_snapshot_range* range) {
    static_cast<FreeChunkCounter*>(context)->AddRange(*range);
  };
  FreeChunkCounter counter{pool};
  Check(unfrag_visit_snapshot(Core(device), &visitor, &counter));
  return counter.total;
}

}  // namespace unfrag::torch_adapter
