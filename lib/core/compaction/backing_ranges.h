#ifndef UNFRAG_LIB_CORE_COMPACTION_BACKING_RANGES_H_
#define UNFRAG_LIB_CORE_COMPACTION_BACKING_RANGES_H_

#include <optional>
#include <vector>

#include "lib/core/chunks/chunk_table.h"

namespace unfrag::internal {

// The memory that is mapped at some addresses, by where it is at home.
struct BackingRanges {
  Bytes size() const;
  // How much of `range` it is.
  Bytes Within(Range range) const;
  bool Touches(Range range) const { return !Within(range).empty(); }

  std::vector<Range> ranges;  // By address, and apart.
  std::vector<Chunk*> spares;
};

// The memory that is mapped at `block`, if it could be at home there with no driver call.
std::optional<BackingRanges> FindBacking(Range block, Bytes chunk_size, const ChunkTable& table);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_COMPACTION_BACKING_RANGES_H_
