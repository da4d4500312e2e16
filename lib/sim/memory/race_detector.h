#ifndef UNFRAG_LIB_SIM_MEMORY_RACE_DETECTOR_H_
#define UNFRAG_LIB_SIM_MEMORY_RACE_DETECTOR_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "lib/sim/base/interval_map.h"
#include "lib/sim/base/scheduler.h"

namespace unfrag::sim {

// Finds accesses to one physical allocation that stream order leaves unordered. It judges work
// when it is queued, so the verdict does not depend on the order in which work happens to run.
class RaceDetector {
 public:
  struct Race {
    uint64_t offset;
    uint64_t other_stream_id;
    bool other_writes;
  };

  // Notes an access by the work at `work`, and returns an earlier one that it races with.
  std::optional<Race> Access(Point work, uint64_t begin, uint64_t end, bool writes);

 private:
  // One timeline's latest read and write of each byte, as positions.
  struct Footprint {
    Point last;
    IntervalMap<uint64_t> reads;
    IntervalMap<uint64_t> writes;
  };

  std::vector<Footprint> footprints_;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_MEMORY_RACE_DETECTOR_H_
