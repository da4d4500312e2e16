#include "lib/tool/replay/outcome.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/core/base/status.h"

namespace unfrag::tool {

const Trace::Row* Outcome::failed_row() const {
  const auto& rows = recording.trace.rows;
  return result.rows_done < rows.size() ? &rows[result.rows_done] : nullptr;
}

absl::StatusOr<Outcome> ReplayRecording(Gpu& gpu, const Recording& recording,
                                        const RunOptions& options) {
  Outcome outcome = {gpu, recording, options};
  UNFRAG_ASSIGN(outcome.result, RunUnfrag(gpu, recording.trace, options));
  return outcome;
}

absl::Status RetryLastRefusal(Gpu& gpu, Outcome& outcome) {
  const Recording& recording = outcome.recording;
  std::optional<Refusal> last = recording.refusals.fatal;
  if (recording.torch && recording.torch->out_of_memory) {
    last = recording.torch->out_of_memory->refusal;
  }
  if (!last || !last->capacity_bytes) return absl::OkStatus();
  UNFRAG_ASSIGN(const uint64_t most, MostCapacity(gpu));
  if (*last->capacity_bytes > most && gpu.simulator() == nullptr) return absl::OkStatus();
  const RunOptions options = ForSideRun(outcome.options, std::min(*last->capacity_bytes, most));
  UNFRAG_ASSIGN(const RunResult result,
                RunUnfrag(gpu, EndWithRequest(recording.trace, *last), options));
  outcome.grants_last_refusal = !result.failure;
  return absl::OkStatus();
}

RunOptions ForSideRun(RunOptions options, uint64_t capacity_bytes) {
  options.capacity_bytes = capacity_bytes;
  options.allocator.trace_path.clear();
  options.observer = nullptr;
  options.verify = false;
  return options;
}

std::string FormatCount(uint64_t count) {
  return count < 1000 ? absl::StrCat(count)
                      : absl::StrFormat("%s,%03d", FormatCount(count / 1000), count % 1000);
}

std::string FormatExcess(uint64_t bytes, uint64_t base) {
  return absl::StrFormat("%+.1f%%",
                         100 * (static_cast<double>(bytes) / static_cast<double>(base) - 1));
}

}  // namespace unfrag::tool
