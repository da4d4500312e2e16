#include "lib/tool/cli/commands.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>

#include "lib/core/base/status.h"
#include "lib/tool/cli/output.h"
#include "lib/tool/cli/progress_bar.h"
#include "lib/tool/replay/fit.h"
#include "lib/tool/report/page.h"
#include "lib/tool/workloads/workloads.h"

namespace unfrag::tool {
namespace {

// What every command that takes a file starts with.
struct FileJob {
  RunOptions options;
  std::unique_ptr<Gpu> gpu;
  Recording recording;
};

absl::Status CheckNotTheInput(const Flags& flags, const std::string& output) {
  std::error_code error;
  if (!std::filesystem::equivalent(flags.file, output, error)) return absl::OkStatus();
  return absl::InvalidArgumentError(output + ": the output would overwrite the trace");
}

absl::StatusOr<FileJob> StartFileJob(const Flags& flags) {
  FileJob job;
  UNFRAG_ASSIGN(job.options, ToRunOptions(flags));
  UNFRAG_TRY(CheckNotTheInput(flags, job.options.allocator.trace_path));
  UNFRAG_ASSIGN(job.gpu, Gpu::Open(flags.device));
  UNFRAG_ASSIGN(job.recording, ReadFileOrWorkload(flags.file, {.device = flags.snapshot_device}));
  for (const std::string& warning : job.recording.warnings) {
    std::cerr << "unfrag: warning: " << warning << "\n";
  }
  return job;
}

// So that a replay fails as the job did.
absl::Status DefaultToTheJobsCapacity(FileJob& job) {
  const std::optional<Refusal>& fatal = job.recording.refusals.fatal;
  if (job.options.capacity_bytes || !fatal || !fatal->capacity_bytes) return absl::OkStatus();
  UNFRAG_ASSIGN(const uint64_t most, MostCapacity(*job.gpu));
  job.options.capacity_bytes = std::min(*fatal->capacity_bytes, most);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> ReplayCommand(const Flags& flags) {
  UNFRAG_ASSIGN(FileJob job, StartFileJob(flags));
  // PyTorch's own failure is tried again apart: this run shows what unfrag holds with room.
  if (job.recording.made_under_unfrag) UNFRAG_TRY(DefaultToTheJobsCapacity(job));
  ProgressBar progress;
  progress.Follow(job.options, "Replaying", job.recording.trace.rows.size());
  UNFRAG_ASSIGN(Outcome outcome, ReplayRecording(*job.gpu, job.recording, job.options));
  UNFRAG_TRY(RetryLastRefusal(*job.gpu, outcome));
  std::cout << (flags.json ? ReplayJson(outcome) : ReplayText(outcome));
  if (!flags.json && outcome.ran_out_of_memory()) {
    if (const auto cure = FindOverflowCure(*job.gpu, outcome)) std::cout << CuresText({*cure});
  }
  return outcome.completed();
}

absl::StatusOr<bool> FitCommand(const Flags& flags) {
  UNFRAG_ASSIGN(FileJob job, StartFileJob(flags));
  UNFRAG_ASSIGN(const uint64_t most, MostCapacity(*job.gpu));
  const Trace& trace = job.recording.trace;
  ProgressBar progress;
  std::map<uint64_t, Outcome> tried;
  const auto completes = [&](uint64_t capacity) -> absl::StatusOr<bool> {
    job.options.capacity_bytes = capacity;
    progress.Follow(job.options, "Trying " + FormatSize(capacity), trace.rows.size());
    UNFRAG_ASSIGN(Outcome outcome, ReplayRecording(*job.gpu, job.recording, job.options));
    const Outcome& kept = tried.emplace(capacity, std::move(outcome)).first->second;
    if (kept.completed() || kept.ran_out_of_memory()) return kept.completed();
    return absl::AbortedError("a fault that no capacity cures");
  };

  const auto smallest =
      FindSmallestCapacity(LeastCapacity(trace, job.options.allocator), most, completes);
  if (!smallest.ok() && !absl::IsAborted(smallest.status())) return smallest.status();
  const uint64_t shown = smallest.ok() ? smallest->value_or(most) : *job.options.capacity_bytes;
  if (!tried.contains(shown)) {
    absl::Status ran = completes(shown).status();
    if (!tried.contains(shown)) return ran;
  }
  Outcome& outcome = tried.at(shown);
  UNFRAG_TRY(RetryLastRefusal(*job.gpu, outcome));
  std::cout << (flags.json ? FitJson(outcome) : FitText(outcome));
  return outcome.completed();
}

absl::StatusOr<bool> ReportCommand(const Flags& flags) {
  UNFRAG_TRY(CheckNotTheInput(flags, flags.output));
  UNFRAG_ASSIGN(FileJob job, StartFileJob(flags));
  UNFRAG_TRY(DefaultToTheJobsCapacity(job));
  ProgressBar progress;
  progress.Follow(job.options, "Replaying", job.recording.trace.rows.size());
  UNFRAG_ASSIGN(const Story story, TellStory(*job.gpu, job.recording, job.options));
  const std::string page = RenderPage(story);
  if (!(std::ofstream(flags.output, std::ios::binary) << page << std::flush)) {
    return absl::InvalidArgumentError(flags.output + ": cannot write: " + std::strerror(errno));
  }
  std::cout << (flags.json ? ReportJson(story)
                           : ReportText(story) + "Wrote " + flags.output + "\n");
  return story.outcome.completed();
}

}  // namespace unfrag::tool
