#ifndef UNFRAG_LIB_COMPACTION_WHEREABOUTS_H_
#define UNFRAG_LIB_COMPACTION_WHEREABOUTS_H_

#include <optional>
#include <vector>

#include "lib/chunks/chunk_table.h"
#include "lib/space/arena.h"

namespace unfrag::internal {

// Some free memory, by where it is at home.
struct Whereabouts {
  // How much of `range` it is.
  Bytes Within(Range range) const;
  bool Touches(const Span& span) const { return !Within(span.range()).empty(); }

  std::vector<Range> ranges;  // By address, and apart.
  std::vector<Chunk*> spares;
};

// The memory that is mapped at `block`, if all of it is free in `lenders` and could be at home
// there with no driver call. Its work need not have ended.
std::optional<Whereabouts> FindFreeMemoryAt(Range block, Bytes chunk_size, const ChunkTable& table,
                                            const std::vector<Arena*>& lenders);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_COMPACTION_WHEREABOUTS_H_
