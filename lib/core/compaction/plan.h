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
  enum class Source {
    kCreated,
    kMoved,
    kRevived,  // The chunk still has an alias here: no driver call.
  };

  Address slot;
  Source source = Source::kCreated;
  const Chunk* chunk = nullptr;  // Null until it is created.
};

struct Plan {
  Range block;              // Empty if the plan only fills slots.
  Range claim;              // The block, and the rest of the slots that it fills.
  Span* first = nullptr;    // The span where that starts.
  std::vector<Fill> fills;  // By address.
  std::vector<Vacancy> evictions;
};

// The best plan for a block that may lie anywhere.
std::optional<Plan> PlanAnywhere(const Scene& scene, Bytes size, Bytes alignment);

// A plan for exactly `block`, if the scene's vacancies cover it.
std::optional<Plan> PlanAt(const Scene& scene, Range block);

// A plan that only fills `slots`, taking no chunk from within `keep`.
std::optional<Plan> PlanFills(const Scene& scene, const std::vector<Address>& slots, Range keep);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_COMPACTION_PLAN_H_
