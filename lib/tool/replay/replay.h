// Runs a trace against any allocator, as the program that it came from would.

#ifndef UNFRAG_LIB_TOOL_REPLAY_REPLAY_H_
#define UNFRAG_LIB_TOOL_REPLAY_REPLAY_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "lib/tool/gpu/gpu.h"
#include "lib/tool/replay/latencies.h"
#include "lib/tool/trace/trace.h"
#include "unfrag/telemetry.h"

namespace unfrag::tool {

// The allocator under test. Blocks of zero bytes never reach it.
class Subject {
 public:
  virtual ~Subject() = default;

  // kResourceExhausted means out of memory.
  virtual absl::StatusOr<void*> Allocate(uint64_t bytes, CUstream stream) = 0;
  virtual absl::Status RecordUse(void* block, CUstream stream) = 0;
  virtual absl::Status Free(void* block, uint64_t bytes, CUstream stream) = 0;

  virtual absl::Status AttachStream(CUstream) { return absl::OkStatus(); }
  virtual absl::Status DetachStream(CUstream) { return absl::OkStatus(); }
  virtual absl::Status Trim(uint64_t /*keep_bytes*/) { return absl::OkStatus(); }
  // The program has just waited for the device.
  virtual void MarkStep() {}
};

enum class Lag {
  kNone,  // Work ends at once.
  kStep,  // Work stays queued until the next step, or until something waits for it.
};

struct ReplayPosition {
  size_t rows_done = 0;
  bool last = false;                  // No further row will run.
  absl::Span<void* const> addresses;  // By block; null unless it is live.
};

struct ReplayOptions {
  Lag lag = Lag::kStep;
  // Checks every byte of each block at its uses and its free, and that live blocks do not overlap.
  bool verify = false;
  // Called before the first row, and then after each row that ran or failed, of the first thread.
  std::function<void(const ReplayPosition&)> observer;
};

// What the allocator cost, from the first row to the last.
struct ReplayCounts {
  uint64_t peak_physical_bytes = 0;
  uint64_t host_waits = 0;
  DriverCounts driver;
};

struct ReplayFailure {
  enum class Kind { kOutOfMemory, kVerification, kSimulatorReport, kError };
  Kind kind = Kind::kError;
  std::string message;
};

struct ReplayResult {
  size_t rows_done = 0;  // After running out of memory, this indexes the row that failed.
  size_t thread = 0;     // Whose rows those are: the one that failed, or else the first.
  std::optional<ReplayFailure> failure;
  ReplayCounts counts;  // The simulator's own; zero on a GPU.
  Latencies latencies;  // Of the allocations that succeeded.
};

// Queues a write for every allocation and a read for every use. Leaves nothing allocated or
// attached. Any report from the simulator is a failure.
ReplayResult Replay(Gpu& gpu, const Trace& trace, Subject& subject, const ReplayOptions& options);

// The same with a thread for each trace, on streams of its own. The threads meet at every step.
// More than one need `verify`.
ReplayResult Replay(Gpu& gpu, absl::Span<const Trace> threads, Subject& subject,
                    const ReplayOptions& options);

// Replaces the result's failure if the simulator has a report, which says more.
void AddSimulatorReports(const Gpu& gpu, ReplayResult& result);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_REPLAY_REPLAY_H_
