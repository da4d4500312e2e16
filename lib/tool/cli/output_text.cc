#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "lib/tool/cli/output.h"
#include "lib/tool/cli/table.h"
#include "lib/tool/replay/wording.h"
#include "lib/tool/trace/text.h"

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

std::string FormatLatency(Latencies::Duration latency) {
  const auto nanoseconds = static_cast<double>(latency.count());
  if (nanoseconds < 1e3) return absl::StrFormat("%.0f ns", nanoseconds);
  if (nanoseconds < 1e6) return absl::StrFormat("%.1f us", nanoseconds / 1e3);
  return absl::StrFormat("%.1f ms", nanoseconds / 1e6);
}

std::vector<std::string> StressRow(const StressTest& test, bool comparison) {
  const Tally& tally = comparison ? test.without_remap() : test.tally();
  const RunResult& result = tally.result;
  const Options& options = test.options().allocator;
  const bool failed = test.failure() && test.failure()->without_remap == comparison;
  const bool misfit = comparison && test.misfits_without_remap() != 0;
  std::vector<std::string> row = {
      comparison ? "" : Printable(test.description().name, 40),
      options.remap && !comparison ? "on" : "off",
      comparison ? "" : FormatSize(tally.peak_live_bytes),
      comparison ? "" : FormatSize(result.capacity_bytes),
      result.failure ? "-" : absl::StrFormat("%+.1f%%", 100 * tally.held_over_live),
      FormatSize(result.stats.remapped_bytes),
      FormatCount(result.stats.stream_waits) + " / " + FormatCount(result.counts.host_waits),
      FormatLatency(result.latencies.Quantile(0.5)),
      FormatLatency(result.latencies.Quantile(0.99)),
      FormatLatency(result.latencies.worst())};
  if (options.overflow_bytes != 0) row.push_back(FormatSize(result.stats.peak_overflow_bytes));
  row.emplace_back(failed           ? "FAILED"
                   : result.failure ? "out of memory"
                   : misfit         ? "out of memory *"
                                    : "verified");
  return row;
}

std::string StressFailureText(const StressTest& test, const std::string& command) {
  const StressFailure& failure = *test.failure();
  const Description& workload = test.description();
  std::string text = absl::StrCat(Printable(workload.name, 40), ", seed ", failure.seed,
                                  failure.without_remap ? ", remapping off: " : ": ",
                                  FailureTitle(failure.cause.kind));
  if (failure.row) absl::StrAppend(&text, " in step ", failure.step);
  if (failure.row && workload.threads > 1)
    absl::StrAppend(&text, " of thread ", failure.thread + 1);
  return absl::StrCat(
      text, ".\n", absl::StripTrailingAsciiWhitespace(failure.cause.message), "\nTo repeat it",
      workload.threads > 1 ? " (the threads may take other turns)" : "", ":\n  ", command, "\n");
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
  return ReplayText(story.outcome) + CuresText(story.cures);
}

std::string CuresText(const std::vector<Cure>& cures) {
  std::string text = cures.empty() ? "" : "\nWhat would have cured it:\n";
  for (const Cure& cure : cures) {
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
  } else if (live != 0 && capacity >= live) {
    ending = ", " + FormatExcess(capacity, live) + " over peak live";
  }
  return absl::StrFormat("%sSmallest capacity: %s (%d MiB)%s.\n", FiguresText(outcome),
                         FormatSize(capacity), capacity >> 20, ending);
}

std::string StressText(const Gpu& gpu, const std::vector<StressEnding>& endings, uint64_t seed) {
  TableRows rows = {{"", "", "", "", "Held", "", "Stream /"},
                    {"Workload", "Remap", "Peak live", "Capacity", "over live", "Remapped",
                     "host waits", "Median", "p99", "Worst", "Result"}};
  if (endings.front().test.options().allocator.overflow_bytes != 0) {
    rows.back().insert(rows.back().end() - 1, "Peak on host");
  }
  std::string notes = "\nMedian, p99 and worst are the times of single allocations";
  notes += gpu.simulator() != nullptr ? ", with the simulator as the driver.\n" : ".\n";
  std::string failures;
  uint64_t misfits = 0;
  for (const auto& [test, command] : endings) {
    rows.push_back(StressRow(test, /*comparison=*/false));
    if (test.without_remap().runs != 0) rows.push_back(StressRow(test, /*comparison=*/true));
    if (test.failure()) absl::StrAppend(&failures, "\n", StressFailureText(test, command));
    misfits += test.misfits_without_remap();
  }
  if (misfits != 0) {
    notes += "* A run that did not fit was made again on a device with room, for these figures.\n";
  }
  const uint64_t seeds = endings.front().test.tally().runs;
  return absl::StrCat(seeds == 1 ? absl::StrCat("Seed ", seed)
                                 : absl::StrCat("Seeds ", seed, " to ", seed + seeds - 1),
                      "; ", gpu.name(), "\n\n", FormatTable(rows, 2), notes, failures);
}

}  // namespace unfrag::tool
