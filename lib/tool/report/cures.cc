#include "lib/tool/report/cures.h"

#include "absl/strings/str_cat.h"
#include "lib/tool/replay/fit.h"
#include "lib/tool/replay/wording.h"
#include "lib/tool/status_macros.h"

namespace unfrag::tool {
namespace {

struct Candidate {
  std::string options;
  const char* effect;
};

// The cheapest first. None of them asks the program to declare more than it does.
std::vector<Candidate> ListCandidates(const Options& tried) {
  std::vector<Candidate> candidates;
  if (!tried.remap) candidates.push_back({"remap=on", "Let free chunks move"});
  if (tried.headroom_bytes != 0) candidates.push_back({"headroom=0", "Leave no headroom"});
  candidates.insert(candidates.end(),
                    {{"chunk=4MiB", "Use smaller chunks, which strand less"},
                     {"chunk=2MiB", "Use the smallest chunks, which strand least"},
                     {"slack=1%", "Remap sooner"},
                     {"slack=100%", "Remap later"}});
  return candidates;
}

absl::StatusOr<bool> Completes(Gpu& gpu, const Trace& trace, const RunOptions& options) {
  UNFRAG_PERF_ASSIGN(const RunResult result, RunUnfrag(gpu, trace, options));
  return !result.failure;
}

absl::StatusOr<std::optional<Cure>> FindOption(Gpu& gpu, const Outcome& outcome) {
  const Recording& recording = outcome.recording;
  for (const Candidate& candidate : ListCandidates(outcome.options.allocator)) {
    RunOptions options = ForSideRun(outcome.options, outcome.result.capacity_bytes);
    UNFRAG_PERF_ASSIGN(options.allocator, ParseOptions(candidate.options, options.allocator));
    // An option that this device refuses is no cure.
    if (!Completes(gpu, recording.trace, options).value_or(false)) continue;
    return Cure{
        absl::StrCat(candidate.effect, ". With this option the replay completes in the same ",
                     FormatSize(outcome.result.capacity_bytes), "."),
        absl::StrCat("export UNFRAG=", candidate.options)};
  }
  return std::nullopt;
}

absl::StatusOr<Cure> FindMoreMemory(Gpu& gpu, const Outcome& outcome) {
  const Trace& trace = outcome.recording.trace;
  const auto completes = [&](uint64_t capacity) {
    RunOptions options = ForSideRun(outcome.options, capacity);
    options.allocator.budget_bytes = kUnlimited;
    return Completes(gpu, trace, options);
  };
  UNFRAG_PERF_ASSIGN(const uint64_t most, MostCapacity(gpu));
  UNFRAG_PERF_ASSIGN(const std::optional<uint64_t> smallest,
                     FindSmallestCapacity(trace.peak_live_bytes, most, completes));
  if (!smallest) {
    return Cure{absl::StrCat("Use less memory: the replay fails even in ", FormatSize(most), ".")};
  }
  std::string text = absl::StrCat("Give the allocator ", FormatSize(*smallest));
  const uint64_t had =
      std::min(outcome.result.capacity_bytes, outcome.options.allocator.budget_bytes);
  if (!outcome.completed() && *smallest > had) {
    absl::StrAppend(&text, ", or keep about ", FormatSize(*smallest - had),
                    " less live, as with a smaller batch");
  }
  const std::string cause = WhyOnlyAFloor(outcome.recording);
  return Cure{cause.empty() ? text + "." : absl::StrCat(text, ". That is a floor: ", cause, ".")};
}

}  // namespace

absl::StatusOr<std::vector<Cure>> FindCures(Gpu& gpu, const Outcome& outcome) {
  const Recording& recording = outcome.recording;
  const std::optional<Refusal>& fatal = recording.refusals.fatal;
  std::vector<Cure> cures;
  if (!fatal && !outcome.ran_out_of_memory()) return cures;

  if (fatal && fatal->by_limit) {
    cures.push_back({"Raise the memory fraction, or the budget: the device had room."});
  }
  const bool must_switch = recording.torch && !recording.made_under_unfrag;
  if (outcome.ran_out_of_memory()) {
    UNFRAG_PERF_ASSIGN(std::optional<Cure> option, FindOption(gpu, outcome));
    if (option && must_switch) option->command += "\npython -m unfrag your_script.py";
    if (option) cures.push_back(*std::move(option));
  } else if (must_switch && outcome.grants_last_refusal.value_or(false)) {
    cures.push_back({"Run the job under unfrag.", "python -m unfrag your_script.py"});
    return cures;
  }
  UNFRAG_PERF_ASSIGN(cures.emplace_back(), FindMoreMemory(gpu, outcome));
  return cures;
}

}  // namespace unfrag::tool
