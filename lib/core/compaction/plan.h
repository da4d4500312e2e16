// Planning is pure: it reads copies of free spans and holes, and says what to map where.

#ifndef UNFRAG_LIB_CORE_COMPACTION_PLAN_H_
#define UNFRAG_LIB_CORE_COMPACTION_PLAN_H_

#include <optional>
#include <vector>

#include "lib/core/compaction/donors.h"
#include "lib/core/compaction/windows.h"

namespace unfrag::internal {

// How one empty slot gets a chunk.
struct Fill {
  Address slot;
  const Chunk* chunk = nullptr;  // Null: create one.
  bool revive = false;           // The chunk still has an alias here: no driver call.
  bool unmap_first = false;      // Some other alias is in the way.
};

struct Plan {
  // The block, and the rest of the slots that it fills.
  Range Claimed(Bytes chunk_size) const;

  Range block;              // Empty if the plan only fills slots.
  Span* hint = nullptr;     // The span where the block starts.
  std::vector<Fill> fills;  // By address.
  std::vector<Extent> evictions;
};

// How many bytes of new chunks a plan may use.
struct Growth {
  Bytes eager;  // Before any chunk is taken from a free span.
  Bytes limit;
};

// The cheapest of `windows` whose gaps can be filled.
std::optional<Plan> PlanCheapest(const Scene& scene, std::vector<Window> windows, Growth growth);

// A plan for exactly `block`, if the scene's vacancies cover it.
std::optional<Plan> PlanAt(const Scene& scene, Range block, Growth growth);

// A plan that only fills `slots`, taking no chunk from within `keep`.
std::optional<Plan> PlanFills(const Scene& scene, const std::vector<Address>& slots, Range keep,
                              Growth growth);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_COMPACTION_PLAN_H_
