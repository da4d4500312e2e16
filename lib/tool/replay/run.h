// A replay through a fresh unfrag allocator.

#ifndef UNFRAG_LIB_TOOL_REPLAY_RUN_H_
#define UNFRAG_LIB_TOOL_REPLAY_RUN_H_

#include <cstdint>
#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "lib/tool/replay/overflow_meter.h"
#include "lib/tool/replay/replay.h"
#include "unfrag/allocator.h"

namespace unfrag::tool {

class UnfragSubject : public Subject {
 public:
  explicit UnfragSubject(Allocator& allocator) : allocator_(allocator) {}

  absl::StatusOr<void*> Allocate(uint64_t bytes, CUstream stream) override {
    return allocator_.Allocate(bytes, stream);
  }
  absl::Status RecordUse(void* block, CUstream stream) override {
    return allocator_.RecordUse(block, stream);
  }
  absl::Status Free(void* block, uint64_t, CUstream) override { return allocator_.Free(block); }
  absl::Status AttachStream(CUstream stream) override { return allocator_.AttachStream(stream); }
  absl::Status DetachStream(CUstream stream) override { return allocator_.DetachStream(stream); }
  absl::Status Trim(uint64_t keep_bytes) override { return allocator_.Trim(keep_bytes); }
  void MarkStep() override { allocator_.MarkStep(); }

 private:
  Allocator& allocator_;
};

struct RunOptions {
  // The simulated device's size, or the budget on a GPU. By default a GPU has no budget, and a
  // simulated one keeps its size, or becomes a larger card if the trace needs that.
  std::optional<uint64_t> capacity_bytes;
  Options allocator;
  Lag lag = Lag::kStep;
  bool verify = false;  // Also audits the allocator at the end.
  std::function<void(const ReplayPosition&, Allocator&)> observer;
};

// On a GPU, `counts` are the allocator's own.
struct RunResult : ReplayResult {
  uint64_t capacity_bytes = 0;
  Stats stats;               // After the last row that ran.
  OverflowFigures overflow;  // Zero unless the option is on.
};

// Resets the simulator first. An error means that the replay could not start.
absl::StatusOr<RunResult> RunUnfrag(Gpu& gpu, const Trace& trace, const RunOptions& options);
// The same with a thread for each trace.
absl::StatusOr<RunResult> RunUnfrag(Gpu& gpu, absl::Span<const Trace> threads,
                                    const RunOptions& options);

// The most that can be live at once, among threads that meet at every step.
uint64_t PeakLiveBytes(absl::Span<const Trace> threads);

// What an H100 would take for those calls.
double ModelledDriverSeconds(const DriverCounts& calls);

// The least that a replay can need of the device.
uint64_t LeastCapacity(const Trace& trace, const Options& options);
// The largest capacity worth trying: a GPU's free memory, or the largest simulated device.
absl::StatusOr<uint64_t> MostCapacity(const Gpu& gpu);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_REPLAY_RUN_H_
