#ifndef UNFRAG_LIB_CORE_COMPACTION_WINDOWS_H_
#define UNFRAG_LIB_CORE_COMPACTION_WINDOWS_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "lib/core/chunks/chunk_table.h"
#include "lib/core/compaction/donors.h"
#include "lib/core/space/vacancy.h"

namespace unfrag::internal {

// What planning may look at.
struct Scene {
  bool CanUnmap(Address slot, const Alias& alias) const {
    return done != nullptr && done->Covers(alias.users) && !keep_mapped(slot);
  }

  Bytes chunk_size;
  // The arena's holes, and free spans that the stream may use, by address.
  const std::vector<Vacancy>& vacancies;
  const ChunkTable& table;
  const Donors& donors;
  const Progress* done;  // Null while nothing may be unmapped.
  absl::FunctionRef<bool(Address)> keep_mapped;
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
