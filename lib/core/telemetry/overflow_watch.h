#ifndef UNFRAG_LIB_CORE_TELEMETRY_OVERFLOW_WATCH_H_
#define UNFRAG_LIB_CORE_TELEMETRY_OVERFLOW_WATCH_H_

#include <cstdint>
#include <optional>
#include <string>

#include "lib/core/telemetry/step_finder.h"
#include "unfrag/telemetry.h"

namespace unfrag::internal {

// Decides when a framework should warn of overflow: the first time, and once more if it persists.
// It needs to see allocations only from an overflow until overflow has proved rare.
class OverflowWatch {
 public:
  // Takes a new block, and the counters just after it was allocated. Returns a warning that lives
  // as long as the watch, or null.
  const char* Observe(const Block& block, const Stats& stats, int device);
  // Whether it wants to see the next block, even if that does not overflow.
  bool watching() const { return episode_.has_value(); }

 private:
  // Steps that start from about the same live bytes.
  struct Window {
    uint64_t level = 0;
    int steps = 0;
    int steps_with_overflow = 0;
    bool host_never_empty = true;
  };
  struct Step {
    uint64_t least_bytes = UINT64_MAX;
    uint64_t most_bytes = 0;
    uint64_t allocations = 0;
    bool overflowed = false;
  };
  struct Episode {
    uint64_t allocations_before = 0;
    int bad_windows = 0;
    StepFinder steps;
    Step step;
    Window window;
  };

  bool StepEnds(uint64_t live_blocks);
  const char* JudgeStep(const Stats& stats, int device);

  std::optional<Episode> episode_;
  uint64_t swing_ = 0;
  std::string first_warning_;
  std::string last_warning_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_TELEMETRY_OVERFLOW_WATCH_H_
