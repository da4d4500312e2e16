// Opens any file that the tool reads, whatever it is called. docs/traces.md has the formats.

#ifndef UNFRAG_LIB_TOOL_TRACE_RECORDING_H_
#define UNFRAG_LIB_TOOL_TRACE_RECORDING_H_

#include <cstdint>
#include <istream>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/tool/trace/refusal.h"
#include "lib/tool/trace/trace.h"
#include "unfrag/telemetry.h"

namespace unfrag::tool {

// What the job's allocator did in a PyTorch snapshot.
struct TorchFigures {
  struct Held {
    size_t row = 0;  // From this row of the trace on.
    uint64_t bytes = 0;
  };
  struct OutOfMemory {
    Refusal refusal;
    uint64_t held_bytes = 0;
    uint64_t device_free_bytes = 0;
  };

  int device = 0;
  uint64_t peak_held_bytes = 0;
  std::vector<Held> held;
  std::optional<OutOfMemory> out_of_memory;  // The last one.
};

struct Recording {
  enum class Format { kTrace, kTorchSnapshot, kUnfragSnapshot };

  std::string name;
  Format format = Format::kTrace;
  Trace trace;  // Ends with the fatal request, if there is one.
  Refusals refusals;
  bool made_under_unfrag = true;
  bool short_history = false;  // What the job held is due to a peak before the history began.
  // Set if the file has no history. The trace then allocates the blocks that were live.
  std::optional<Snapshot> state;
  std::optional<TorchFigures> torch;
  std::vector<std::string> description;  // The comments above a trace's header.
  std::vector<std::string> warnings;

  // Of the requests that the job was granted.
  uint64_t peak_live_bytes() const {
    return refusals.fatal ? refusals.granted_peak_bytes : trace.peak_live_bytes;
  }
};

struct ReadOptions {
  // Which device of a PyTorch snapshot. By default the busiest.
  std::optional<int> device;
};

// An error is kInvalidArgument, and reads "FILE:LINE: cause", or "FILE: cause" without lines.
// The path "-" is standard input.
absl::StatusOr<Recording> ReadRecording(const std::string& path, const ReadOptions& options = {});
absl::StatusOr<Recording> ReadRecording(std::istream& file, const std::string& name,
                                        const ReadOptions& options = {});

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_TRACE_RECORDING_H_
