#ifndef UNFRAG_LIB_TOOL_REPLAY_OUTCOME_H_
#define UNFRAG_LIB_TOOL_REPLAY_OUTCOME_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/tool/replay/run.h"
#include "lib/tool/trace/recording.h"

namespace unfrag::tool {

// A finished replay with all that is needed to present it.
struct Outcome {
  const Gpu& gpu;
  const Recording& recording;
  RunOptions options;
  RunResult result;
  // If PyTorch ran out of memory in the recording: whether unfrag grants that request, given the
  // memory that PyTorch could reach. Only the simulator can tell.
  std::optional<bool> grants_failed_request;

  bool completed() const { return !result.failure; }
  // The row at which the replay stopped; null if it ran them all.
  const Trace::Row* failed_row() const;
};

// Runs the recording, and then the request that failed in it, if any.
absl::StatusOr<Outcome> ReplayRecording(Gpu& gpu, const Recording& recording,
                                        const RunOptions& options);

// A name and its value, for people.
struct Figure {
  std::string name;
  std::string value;
};
std::vector<Figure> ListFigures(const Outcome& outcome);

// Sentences for people; empty where they do not apply.
std::string DescribeSetting(const Outcome& outcome);
std::string DescribeFailure(const Outcome& outcome);
std::string DescribeTorchFailure(const Outcome& outcome);

// "1,234,567".
std::string FormatCount(uint64_t count);
// "+4.5%": how much `bytes` is above `base`.
std::string FormatExcess(uint64_t bytes, uint64_t base);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_REPLAY_OUTCOME_H_
