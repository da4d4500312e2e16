// What a report tells: how memory went over time, and how it lay at the moments that matter.

#ifndef UNFRAG_LIB_TOOL_REPORT_STORY_H_
#define UNFRAG_LIB_TOOL_REPORT_STORY_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/tool/replay/outcome.h"
#include "lib/tool/report/cures.h"

namespace unfrag::tool {

// A run of neighbouring rows. A long trace has no more of them than a short one.
struct Period {
  uint64_t least_live_bytes = UINT64_MAX;
  uint64_t most_live_bytes = 0;
  uint64_t most_held_bytes = 0;
  uint64_t most_torch_bytes = 0;
  uint64_t grown_bytes = 0;
  uint64_t remapped_bytes = 0;
  uint64_t released_bytes = 0;
  uint64_t waits = 0;
  uint64_t trims = 0;
  uint64_t overflowed_bytes = 0;
  uint64_t most_with_host_bytes = 0;  // Held on the device and in host memory.
};

struct Moment {
  size_t rows_done = 0;
  Snapshot snapshot;  // A live range's tag says where its block came from.
};

struct Story {
  struct Remap {
    Moment before;
    Moment after;  // One row later.
  };

  Outcome outcome;
  size_t rows_per_period = 1;
  std::vector<Period> periods;  // Empty if the file has no history.
  Moment main;                  // A failure, else the peak, else the recorded state.
  std::optional<Remap> remap;   // The largest.
  std::vector<Cure> cures;
};

// Replays once for the figures, and again up to each moment: taking a snapshot polls streams, which
// must not sway what comes after.
absl::StatusOr<Story> TellStory(Gpu& gpu, const Recording& recording, const RunOptions& options);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_REPORT_STORY_H_
