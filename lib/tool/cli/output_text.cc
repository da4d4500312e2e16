#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "lib/tool/cli/output.h"
#include "lib/tool/cli/table.h"
#include "lib/tool/replay/wording.h"

namespace unfrag::tool {
namespace {

std::string FailureText(const Outcome& outcome) {
  return absl::StrCat(DescribeFailure(outcome), ".\n",
                      absl::StripTrailingAsciiWhitespace(outcome.result.failure->message), "\n");
}

std::string FiguresText(const Outcome& outcome) {
  TableRows rows;
  for (const Figure& figure : ListFigures(outcome)) rows.push_back({figure.name, figure.value});
  if (const DriverCounts& calls = outcome.result.counts.driver; !outcome.recording.state) {
    rows.push_back(
        {"Driver handles",
         absl::StrFormat("%d create, %d map, %d access, %d unmap, %d release", calls.create,
                         calls.map, calls.access, calls.unmap, calls.release)});
  }
  std::string text = absl::StrCat(outcome.recording.name, "\n", DescribeSetting(outcome), "\n\n",
                                  FormatTable(rows, 2), "\n");
  for (const std::string& sentence : DescribeRefusals(outcome)) {
    absl::StrAppend(&text, sentence, "\n");
  }
  for (const std::string& sentence : DescribeOverflow(outcome)) {
    absl::StrAppend(&text, sentence, "\n");
  }
  return text;
}

}  // namespace

std::string ReplayText(const Outcome& outcome) {
  if (!outcome.completed()) return FiguresText(outcome) + FailureText(outcome);
  const std::string ending =
      outcome.recording.refusals.fatal
          ? absl::StrCat("In ", FormatSize(outcome.result.capacity_bytes),
                         " the replay gets past the request that ended the job")
          : "Completed";
  return absl::StrCat(FiguresText(outcome), ending,
                      outcome.options.verify ? ", and verified.\n" : ".\n");
}

std::string ReportText(const Story& story) {
  std::string text = ReplayText(story.outcome);
  if (!story.cures.empty()) text += "\nWhat would have cured it:\n";
  for (const Cure& cure : story.cures) {
    absl::StrAppend(&text, "- ", cure.text, "\n");
    for (const absl::string_view line : absl::StrSplit(cure.command, '\n', absl::SkipEmpty())) {
      absl::StrAppend(&text, "    ", line, "\n");
    }
  }
  return text;
}

std::string FitText(const Outcome& outcome) {
  if (!outcome.completed()) {
    return absl::StrCat(FiguresText(outcome), "No capacity was found. ", FailureText(outcome));
  }
  const uint64_t capacity = outcome.result.capacity_bytes;
  const uint64_t live = outcome.recording.trace.peak_live_bytes;
  std::string ending = WhyOnlyAFloor(outcome.recording);
  if (!ending.empty()) {
    ending = ". That is a floor: " + ending;
  } else if (live != 0) {
    ending = ", " + FormatExcess(capacity, live) + " over peak live";
  }
  return absl::StrFormat("%sSmallest capacity: %s (%d MiB)%s.\n", FiguresText(outcome),
                         FormatSize(capacity), capacity >> 20, ending);
}

std::string StressText(const std::vector<Outcome>& outcomes, uint64_t seed, uint64_t steps) {
  TableRows rows = {{"Workload", "Peak live", "Capacity", "Peak held", "Remapped", "Stream waits",
                     "Host waits", "Result"}};
  const bool overflow_on = outcomes.front().options.allocator.overflow_bytes != 0;
  if (overflow_on) rows.back().insert(rows.back().end() - 1, "Peak on host");
  std::string failures;
  for (const Outcome& outcome : outcomes) {
    const RunResult& result = outcome.result;
    rows.push_back(
        {outcome.recording.name, FormatSize(outcome.recording.trace.peak_live_bytes),
         FormatSize(result.capacity_bytes), FormatSize(result.counts.peak_physical_bytes),
         FormatSize(result.stats.remapped_bytes), FormatCount(result.stats.stream_waits),
         FormatCount(result.counts.host_waits), outcome.completed() ? "verified" : "FAILED"});
    if (overflow_on) {
      rows.back().insert(rows.back().end() - 1, FormatSize(result.stats.peak_overflow_bytes));
    }
    if (!outcome.completed()) {
      absl::StrAppend(&failures, "\n", outcome.recording.name, ": ", FailureText(outcome));
    }
  }
  return absl::StrFormat("Seed %d, %d steps; %s\n\n%s%s", seed, steps, outcomes.front().gpu.name(),
                         FormatTable(rows), failures);
}

}  // namespace unfrag::tool
