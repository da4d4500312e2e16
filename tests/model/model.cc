#include "tests/model/model.h"

#include <algorithm>
#include <map>

namespace unfrag::model {

bool Extent::SharesBytes(const Extent& other) const {
  const auto part_in = [](const Extent& extent, const Page& page) {
    const uint64_t begin = std::max(extent.address, page.address);
    const uint64_t end =
        std::min(extent.address + extent.padded_bytes(), page.address + page.bytes);
    return Extent{page.physical + (begin - page.address), end - begin};
  };
  for (const Page& ours : pages) {
    for (const Page& theirs : other.pages) {
      if (part_in(*this, ours).Overlaps(part_in(other, theirs))) return true;
    }
  }
  return false;
}

Stats Model::CountBlocks() const {
  Stats stats;
  stats.live_blocks = blocks.size();
  for (const BlockModel& block : blocks) {
    const uint64_t bytes = block.extent.bytes;
    (block.pool->asleep ? stats.sleeping_bytes : stats.live_bytes) += bytes;
    if (block.pool->asleep) continue;
    if (block.kind == BlockModel::Kind::kGrowable) stats.growable_bytes += bytes;
    if (block.kind == BlockModel::Kind::kDedicated) stats.dedicated_bytes += bytes;
    if (block.overflowed) stats.overflow_live_bytes += bytes;
    if (block.exports > 0) stats.exported_bytes += bytes;
  }
  return stats;
}

bool Model::Overlaps(const Extent& extent) const {
  return std::any_of(blocks.begin(), blocks.end(), [&](const BlockModel& block) {
    return &block.extent != &extent && block.extent.Overlaps(extent);
  });
}

bool Model::Aliases(const Extent& extent, const PoolModel& pool) const {
  std::vector<Page> pages = extent.pages;
  const auto by_physical = [](const Page& a, const Page& b) { return a.physical < b.physical; };
  std::sort(pages.begin(), pages.end(), by_physical);
  bool found = false;
  const auto compare = [&](const Extent& other, const PoolModel& others_pool) {
    for (const Page& theirs : other.pages) {
      const auto ours = std::lower_bound(pages.begin(), pages.end(), theirs, by_physical);
      if (ours == pages.end() || ours->physical != theirs.physical) continue;
      found |= *ours != theirs || &others_pool != &pool;
    }
  };
  for (const BlockModel& block : blocks) compare(block.extent, *block.pool);
  for (const PoolModel& other : pools) {
    for (const Extent& kept : other.kept) compare(kept, other);
  }
  return found;
}

uint64_t Model::ImmovableBytes(const Snapshot& snapshot, Reach reach) const {
  std::map<uint64_t, uint64_t> chunks;
  for (const BlockModel& block : blocks) {
    if (block.overflowed != reach.on_host) continue;
    for (const Page& page : block.extent.pages) chunks[page.address] = page.bytes;
  }
  for (const Snapshot::Pool& shown : snapshot.pools) {
    const PoolModel* pool = FindPool(shown.id);
    if (pool == nullptr || !pool->MayBePinned() || (reach.waits && pool->Departing())) continue;
    for (const Snapshot::Region& region : shown.regions) {
      for (const Snapshot::Mapping& mapping : region.mappings) {
        if (!mapping.stale && region.overflow == reach.on_host)
          chunks[mapping.address] = region.chunk_bytes;
      }
    }
  }
  uint64_t total = 0;
  for (const auto& [address, bytes] : chunks) total += bytes;
  return total;
}

const PoolModel* Model::FindPool(PoolId id) const {
  const auto found = std::find_if(pools.begin(), pools.end(),
                                  [&](const PoolModel& pool) { return pool.id == id; });
  return found == pools.end() ? nullptr : &*found;
}

void Model::Retire(BlockModel& block) {
  constexpr size_t kMostKept = 16;
  if (!block.freed || block.exports > 0) return;
  PoolModel& pool = *block.pool;
  if (pool.MustBePinned() && !block.overflowed && pool.kept.size() < kMostKept)
    pool.kept.push_back(block.extent);
  blocks.remove_if([&](const BlockModel& other) { return &other == &block; });
}

}  // namespace unfrag::model
