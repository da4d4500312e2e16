#include "perf/bench/summary.h"

#include <algorithm>
#include <ostream>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "unfrag/options.h"

namespace unfrag::tool {
namespace {

constexpr size_t kLineWidth = 100;
constexpr int kNameWidth = 28;

std::string FormatTime(double nanoseconds) {
  if (nanoseconds < 1e4) return absl::StrFormat("%.0f ns", nanoseconds);
  if (nanoseconds < 1e7) return absl::StrFormat("%.0f us", nanoseconds / 1e3);
  return absl::StrFormat("%.0f ms", nanoseconds / 1e6);
}

// A counter's name ends with its unit.
std::string FormatCounter(absl::string_view name, double value) {
  std::string figure = absl::StrFormat("%.*f", value < 10 ? 2 : 0, value);
  if (absl::ConsumeSuffix(&name, "_ns")) figure = FormatTime(value);
  if (absl::ConsumeSuffix(&name, "_bytes")) figure = FormatSize(static_cast<uint64_t>(value));
  return absl::StrReplaceAll(name, {{"_", " "}}) + " " + figure;
}

std::string FormatCounters(const std::string& name, const benchmark::UserCounters& counters) {
  std::string text;
  std::string line = absl::StrFormat("%-*s", kNameWidth, name);
  for (const auto& [counter, value] : counters) {
    const std::string item = FormatCounter(counter, value);
    if (line.size() + item.size() + 2 > kLineWidth) {
      text += std::exchange(line, std::string(kNameWidth, ' ')) + "\n";
    }
    line += " " + item + ",";
  }
  line.pop_back();
  return text + line;
}

}  // namespace

void SummaryReporter::ReportRuns(const std::vector<Run>& runs) {
  for (const Run& run : runs) {
    if (run.run_type != Run::RT_Iteration) continue;
    absl::string_view name = run.run_name.function_name;
    if (absl::ConsumePrefix(&name, "speed/")) {
      AddSpeed(std::string(name.substr(0, name.rfind('/'))), run);
    } else {
      others_.push_back(FormatCounters(std::string(name), run.counters));
    }
  }
}

void SummaryReporter::AddSpeed(const std::string& name, const Run& run) {
  benchmark::UserCounters counters = run.counters;
  const SpeedRow row = {name, counters["unfrag_ns"], counters["rival_ns"], counters["speedup"]};
  if (speeds_.empty() || speeds_.back().name != name) {
    speeds_.push_back(row);
  } else if (row.speedup < speeds_.back().speedup) {
    speeds_.back() = row;
  }
}

void SummaryReporter::PrintSpeeds(std::ostream& out) const {
  out << absl::StrFormat("%-*s %9s %9s %9s\n", kNameWidth, "An allocation with its free", "unfrag",
                         "PyTorch", "Speed-up");
  for (const SpeedRow& row : speeds_) {
    out << absl::StrFormat("%-*s %9s", kNameWidth, row.name, FormatTime(row.ours_ns));
    if (row.speedup != 0) {
      out << absl::StrFormat(" %9s %8.1fx", FormatTime(row.theirs_ns), row.speedup);
    }
    out << "\n";
  }

  const std::pair<const char*, std::vector<const char*>> groups[] = {
      {"Median in loops", {"fixed", "mixed"}},
      {"Median over traces", {"trace/"}},
      {"Median through the adapter", {"adapter/"}}};
  for (const auto& [title, prefixes] : groups) {
    std::vector<double> speedups;
    for (const SpeedRow& row : speeds_) {
      for (const char* prefix : prefixes) {
        if (row.speedup != 0 && absl::StartsWith(row.name, prefix)) speedups.push_back(row.speedup);
      }
    }
    if (speedups.empty()) continue;
    std::sort(speedups.begin(), speedups.end());
    const double median = (speedups[(speedups.size() - 1) / 2] + speedups[speedups.size() / 2]) / 2;
    out << absl::StrFormat("%-*s %28.1fx\n", kNameWidth, title, median);
  }
}

void SummaryReporter::Finalize() {
  std::ostream& out = GetOutputStream();
  if (!speeds_.empty()) PrintSpeeds(out);
  if (!speeds_.empty() && !others_.empty()) out << "\n";
  for (const std::string& line : others_) out << line << "\n";
}

}  // namespace unfrag::tool
