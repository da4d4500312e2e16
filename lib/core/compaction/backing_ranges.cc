#include "lib/core/compaction/backing_ranges.h"

#include <algorithm>

namespace unfrag::internal {

Bytes BackingRanges::size() const {
  Bytes total;
  for (const Range range : ranges) total += range.size();
  return total;
}

Bytes BackingRanges::Within(Range range) const {
  Bytes within;
  auto part = std::partition_point(ranges.begin(), ranges.end(),
                                   [&](Range ours) { return ours.end <= range.begin; });
  for (; part != ranges.end() && part->begin < range.end; ++part) {
    within += part->Intersect(range).size();
  }
  return within;
}

std::optional<BackingRanges> FindBacking(Range block, Bytes chunk_size, const ChunkTable& table) {
  BackingRanges memory;
  const Range slots = block.Outer(chunk_size);
  for (Address address = slots.begin; address < slots.end; address += chunk_size) {
    if (table.homes().contains(address)) {
      memory.ranges.push_back(Range::At(address, chunk_size).Intersect(block));
      continue;
    }
    const auto alias = table.aliases().find(address);
    if (alias == table.aliases().end() || !alias->second.accessible) return std::nullopt;
    // A chunk comes whole, however little of it the block needs.
    Chunk* chunk = alias->second.chunk;
    if (chunk->home) {
      memory.ranges.push_back(Range::At(*chunk->home, chunk_size));
    } else {
      memory.spares.push_back(chunk);
    }
  }
  std::sort(memory.ranges.begin(), memory.ranges.end(),
            [](Range a, Range b) { return a.begin < b.begin; });
  return memory;
}

}  // namespace unfrag::internal
