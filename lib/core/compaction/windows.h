#ifndef UNFRAG_LIB_CORE_COMPACTION_WINDOWS_H_
#define UNFRAG_LIB_CORE_COMPACTION_WINDOWS_H_

#include <optional>
#include <vector>

#include "lib/core/chunks/chunk_table.h"
#include "lib/core/compaction/donors.h"
#include "lib/core/space/vacancy.h"

namespace unfrag::internal {

// How many bytes of new chunks a plan may use.
struct Growth {
  Bytes eager;  // Before any chunk is taken from a free span.
  Bytes limit;
};

// What planning may look at.
struct Scene {
  bool CanUnmap(const Alias& alias) const { return !progress.capturing && alias.Idle(progress); }

  Bytes chunk_size;
  // The arena's holes, and free spans that the stream may use, by address.
  const std::vector<Vacancy>& vacancies;
  const ChunkTable& table;
  const Donors& donors;
  const StreamProgress& progress;
  Growth growth;
};

// The best place for a block whose holes can be filled. In each run of holes and usable free spans,
// it looks at those that start or end where the cost of a slot changes.
std::optional<Range> FindWindow(const Scene& scene, Bytes size, Bytes alignment,
                                bool over_busy_aliases);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_COMPACTION_WINDOWS_H_
