// Runs a workload with every byte verified, with remapping and without.

#ifndef UNFRAG_LIB_TOOL_STRESS_STRESS_H_
#define UNFRAG_LIB_TOOL_STRESS_STRESS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/tool/replay/run.h"
#include "lib/tool/workloads/description.h"

namespace unfrag::tool {

// Runs taken together: the most of each level, the sum of each count, and the first failure.
struct Tally {
  static Tally Of(RunResult run, uint64_t peak_live_bytes);
  void Add(const Tally& other);

  RunResult result;
  uint64_t runs = 0;
  uint64_t peak_live_bytes = 0;
  double held_over_live = 0;  // In the worst run that completed: 0.05 is 5% more held than live.
};

struct StressFailure {
  ReplayFailure cause;
  uint64_t seed = 0;
  bool without_remap = false;  // It came in the run for comparison.
  size_t thread = 0;
  std::optional<size_t> row;  // Empty if it was found after the last one.
  uint64_t step = 0;          // From 1.
};

class StressTest {
 public:
  // Is told of each run before it starts, and may give it an observer.
  using Follower = std::function<void(RunOptions&, const std::string& label, size_t rows)>;

  StressTest(Description description, RunOptions options);

  // Runs the workload once with the options as given, and again with remapping off. An error means
  // that it could not start.
  absl::Status RunSeed(Gpu& gpu, uint64_t seed, const Follower& follow);

  const Description& description() const { return description_; }
  const RunOptions& options() const { return options_; }
  const Tally& tally() const { return tally_; }
  // Running out of memory is no failure here. The run is counted, and made again with room.
  const Tally& without_remap() const { return without_remap_; }
  uint64_t misfits_without_remap() const { return misfits_without_remap_; }
  const std::optional<StressFailure>& failure() const { return failure_; }

 private:
  struct Job {
    uint64_t seed = 0;
    std::vector<Trace> threads;
    uint64_t peak_live_bytes = 0;
    uint64_t capacity_bytes = 0;
  };
  absl::StatusOr<Job> MakeJob(const Gpu& gpu, uint64_t seed) const;
  absl::StatusOr<RunResult> Run(Gpu& gpu, const Job& job, RunOptions options,
                                const Follower& follow) const;
  absl::Status CompareWithoutRemap(Gpu& gpu, const Job& job, const Follower& follow);
  void NoteFailure(const Job& job, const RunResult& result, bool without_remap);

  Description description_;
  RunOptions options_;
  Tally tally_;
  Tally without_remap_;
  uint64_t misfits_without_remap_ = 0;
  std::optional<StressFailure> failure_;
};

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_STRESS_STRESS_H_
