#ifndef UNFRAG_LIB_CORE_COMPACTION_WINDOWS_H_
#define UNFRAG_LIB_CORE_COMPACTION_WINDOWS_H_

#include <cstdint>
#include <vector>

#include "lib/core/chunks/chunk_table.h"
#include "lib/core/compaction/donors.h"
#include "lib/core/space/vacancy.h"

namespace unfrag::internal {

// What planning may look at.
struct Scene {
  bool CanUnmap(const Alias& alias) const { return !progress.capturing && alias.Idle(progress); }

  Bytes chunk_size;
  // The arena's holes, and free spans that the stream may use, by address.
  const std::vector<Vacancy>& vacancies;
  const ChunkTable& table;
  const Donors& donors;
  const StreamProgress& progress;
};

// A place for a block, of which some slots are holes.
struct Window {
  Range block;

  Bytes gaps;         // Its holes, in whole slots.
  Bytes spent;        // Its holes, and the whole free chunks that it touches.
  uint64_t cost = 0;  // An estimate of the driver time to fill them.
  // Whether it counts on reviving an alias that could not be unmapped instead.
  bool fragile = false;
};

// The windows worth a look: in each run of holes and usable free spans, those that start or end
// where the run changes. None of them touches more fresh chunks than its size demands.
std::vector<Window> FindWindows(const Scene& scene, Bytes size, Bytes alignment);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_COMPACTION_WINDOWS_H_
