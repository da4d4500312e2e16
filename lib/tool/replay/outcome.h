#ifndef UNFRAG_LIB_TOOL_REPLAY_OUTCOME_H_
#define UNFRAG_LIB_TOOL_REPLAY_OUTCOME_H_

#include <optional>
#include <string>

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
  std::optional<bool> grants_last_refusal;  // From RetryLastRefusal.

  bool completed() const { return !result.failure; }
  bool ran_out_of_memory() const {
    return result.failure && result.failure->kind == ReplayFailure::Kind::kOutOfMemory;
  }
  size_t trims() const { return recording.trace.Count(Trace::Op::kTrim, result.rows_done); }
  // The row at which the replay stopped; null if it ran them all.
  const Trace::Row* failed_row() const;
};

absl::StatusOr<Outcome> ReplayRecording(Gpu& gpu, const Recording& recording,
                                        const RunOptions& options);

// Replays up to the job's fatal request, or the last that a PyTorch snapshot was refused, in the
// memory that the job could reach. Does nothing if that is unknown, or more than this GPU has.
absl::Status RetryLastRefusal(Gpu& gpu, Outcome& outcome);

// The same settings for a replay that the user did not ask for: it shows and records nothing.
RunOptions ForSideRun(RunOptions options, uint64_t capacity_bytes);

// "1,234,567".
std::string FormatCount(uint64_t count);
// "+4.5%": how much `bytes` is above `base`.
std::string FormatExcess(uint64_t bytes, uint64_t base);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_REPLAY_OUTCOME_H_
