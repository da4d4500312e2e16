#ifndef UNFRAG_LIB_CORE_SPACE_VACANCY_H_
#define UNFRAG_LIB_CORE_SPACE_VACANCY_H_

#include <algorithm>
#include <vector>

#include "lib/core/base/chunk_kind.h"
#include "lib/core/base/pending.h"
#include "lib/core/base/units.h"
#include "unfrag/types.h"

namespace unfrag::internal {

class Arena;
struct Span;

// Names an arena, with what never changes about it. Only the heap follows the pointer.
struct ArenaRef {
  Bytes chunk_size() const { return kind.size; }
  friend bool operator==(const ArenaRef& a, const ArenaRef& b) { return a.arena == b.arena; }

  Arena* arena = nullptr;
  PoolId pool = PoolId::kDefault;
  ChunkKind kind;
};

// A copy of a free span or a hole, or of a part of one, to plan with while hits go on. The heap
// checks it again before it acts on it.
struct Vacancy {
  Range whole_chunks() const { return range.Inner(arena.chunk_size()); }

  ArenaRef arena;
  Span* span = nullptr;
  Range range;
  Pending pending;
  bool hole = false;
  bool ends_region = false;
  int holes_beside = 0;
};

// A span that was copied more than once stays once.
inline void SortByAddress(std::vector<Vacancy>& spans) {
  std::sort(spans.begin(), spans.end(),
            [](const Vacancy& a, const Vacancy& b) { return a.range.begin < b.range.begin; });
  const auto overlaps = [](const Vacancy& kept, const Vacancy& next) {
    return next.range.begin < kept.range.end;
  };
  spans.erase(std::unique(spans.begin(), spans.end(), overlaps), spans.end());
}

inline auto FirstEndingAfter(const std::vector<Vacancy>& sorted, Address address) {
  return std::partition_point(sorted.begin(), sorted.end(),
                              [&](const Vacancy& span) { return span.range.end <= address; });
}

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_SPACE_VACANCY_H_
