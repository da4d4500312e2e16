#include "lib/tool/replay/outcome.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/tool/status_macros.h"

namespace unfrag::tool {
namespace {

absl::StatusOr<bool> GrantsFailedRequest(Gpu& gpu, const Trace& whole,
                                         const TorchFigures::OutOfMemory& failure,
                                         RunOptions options) {
  Trace trace = whole;
  trace.rows.resize(failure.row);
  trace.rows.push_back(
      {Trace::Op::kAlloc, static_cast<uint32_t>(trace.blocks.size()), failure.request.stream});
  trace.blocks.push_back(failure.request);

  UNFRAG_PERF_ASSIGN(const uint64_t most, MostCapacity(gpu));
  options.capacity_bytes =
      std::min(failure.held_bytes, most) + std::min(failure.device_free_bytes, most);
  options.observer = nullptr;
  options.verify = false;
  UNFRAG_PERF_ASSIGN(const RunResult result, RunUnfrag(gpu, trace, options));
  return !result.failure;
}

std::string SizeBesideLive(uint64_t bytes, uint64_t live_bytes) {
  if (live_bytes == 0 || bytes < live_bytes) return FormatSize(bytes);
  return absl::StrCat(FormatSize(bytes), " (", FormatExcess(bytes, live_bytes), ")");
}

const char* FailureTitle(ReplayFailure::Kind kind) {
  switch (kind) {
    case ReplayFailure::Kind::kOutOfMemory:
      return "Ran out of memory";
    case ReplayFailure::Kind::kVerification:
      return "Verification failed";
    case ReplayFailure::Kind::kSimulatorReport:
      return "The simulator reported a fault";
    case ReplayFailure::Kind::kError:
      break;
  }
  return "A call failed";
}

}  // namespace

const Trace::Row* Outcome::failed_row() const {
  const auto& rows = recording.trace.rows;
  return result.rows_done < rows.size() ? &rows[result.rows_done] : nullptr;
}

absl::StatusOr<Outcome> ReplayRecording(Gpu& gpu, const Recording& recording,
                                        const RunOptions& options) {
  Outcome outcome = {gpu, recording, options};
  UNFRAG_PERF_ASSIGN(outcome.result, RunUnfrag(gpu, recording.trace, options));
  if (gpu.simulator() != nullptr && recording.torch && recording.torch->out_of_memory) {
    UNFRAG_PERF_ASSIGN(
        outcome.grants_failed_request,
        GrantsFailedRequest(gpu, recording.trace, *recording.torch->out_of_memory, options));
  }
  return outcome;
}

std::vector<Figure> ListFigures(const Outcome& outcome) {
  const Recording& recording = outcome.recording;
  const RunResult& result = outcome.result;
  const uint64_t live = recording.trace.peak_live_bytes;
  const uint64_t held = result.counts.peak_physical_bytes;
  // What was held served peaks that the file does not show, so no percentages invite a comparison.
  if (const auto& state = recording.state) {
    return {{"Live", FormatSize(live)},
            {recording.torch ? "PyTorch held" : "Held", FormatSize(state->stats.physical_bytes)},
            {"Free, beside live blocks", FormatSize(state->usage.stranded_bytes)},
            {"Free, and idle", FormatSize(state->usage.idle_bytes)},
            {"unfrag, for the live blocks alone", FormatSize(held)}};
  }

  std::vector<Figure> figures = {
      {outcome.failed_row() != nullptr ? "Peak live, whole trace" : "Peak live", FormatSize(live)},
      {"unfrag held at most", outcome.completed() ? SizeBesideLive(held, live) : FormatSize(held)}};
  if (recording.torch) {
    figures.push_back(
        {"PyTorch held, as recorded", SizeBesideLive(recording.torch->peak_held_bytes, live)});
  }
  figures.insert(figures.end(), {{"Remapped", FormatSize(result.stats.remapped_bytes)},
                                 {"Stream waits", FormatCount(result.stats.stream_waits)},
                                 {"Host waits", FormatCount(result.counts.host_waits)}});
  return figures;
}

std::string DescribeSetting(const Outcome& outcome) {
  const Trace& trace = outcome.recording.trace;
  return absl::StrFormat("%s allocations on %d stream%s; %s, capacity %s, lag %s",
                         FormatCount(trace.blocks.size()), trace.streams.size(),
                         trace.streams.size() == 1 ? "" : "s", outcome.gpu.name(),
                         FormatSize(outcome.result.capacity_bytes),
                         outcome.options.lag == Lag::kNone ? "none" : "step");
}

std::string DescribeFailure(const Outcome& outcome) {
  if (outcome.completed()) return "";
  std::string text = FailureTitle(outcome.result.failure->kind);
  if (const Trace::Row* row = outcome.failed_row(); row != nullptr && row->line != 0) {
    absl::StrAppend(&text, " at line ", row->line);
  } else if (row != nullptr) {
    absl::StrAppend(&text, " at event ", outcome.result.rows_done + 1);
  }
  return text;
}

std::string DescribeTorchFailure(const Outcome& outcome) {
  const auto& torch = outcome.recording.torch;
  if (!torch || !torch->out_of_memory) return "";
  const TorchFigures::OutOfMemory& failure = *torch->out_of_memory;
  std::string text = absl::StrFormat(
      "In the recording, PyTorch ran out of memory asking for %s, with %s held and %s free on the "
      "device.",
      FormatSize(failure.request.bytes), FormatSize(failure.held_bytes),
      FormatSize(failure.device_free_bytes));
  if (!outcome.grants_failed_request) return text;
  return text + (*outcome.grants_failed_request
                     ? " On a simulated device of that size, unfrag grants the request."
                     : " On a simulated device of that size, unfrag runs out of memory too.");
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
