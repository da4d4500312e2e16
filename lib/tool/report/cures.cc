#include "lib/tool/report/cures.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lib/core/base/status.h"
#include "lib/tool/replay/fit.h"
#include "lib/tool/replay/wording.h"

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

constexpr uint64_t kMiB = uint64_t{1} << 20;
constexpr uint64_t kGiB = uint64_t{1} << 30;

// Whatever the replay relied on must be in the command too.
std::string ExportCommand(std::string options, uint64_t overflow_bytes) {
  if (overflow_bytes != 0) {
    const bool whole = overflow_bytes % kGiB == 0;
    absl::StrAppend(&options, options.empty() ? "" : ",",
                    "overflow=", whole ? overflow_bytes / kGiB : (overflow_bytes - 1) / kMiB + 1,
                    whole ? "GiB" : "MiB");
  }
  return options.empty() ? "" : "export UNFRAG=" + options;
}

absl::StatusOr<bool> Completes(Gpu& gpu, const Trace& trace, const RunOptions& options) {
  UNFRAG_ASSIGN(const RunResult result, RunUnfrag(gpu, trace, options));
  return !result.failure;
}

absl::StatusOr<std::optional<Cure>> FindOption(Gpu& gpu, const Outcome& outcome) {
  const Recording& recording = outcome.recording;
  for (const Candidate& candidate : ListCandidates(outcome.options.allocator)) {
    RunOptions options = ForSideRun(outcome.options, outcome.result.capacity_bytes);
    UNFRAG_ASSIGN(options.allocator, ParseOptions(candidate.options, options.allocator));
    // An option that this device refuses is no cure.
    if (!Completes(gpu, recording.trace, options).value_or(false)) continue;
    return Cure{
        absl::StrCat(candidate.effect, ". With this option the replay completes in the same ",
                     FormatSize(outcome.result.capacity_bytes), "."),
        ExportCommand(candidate.options, options.allocator.overflow_bytes)};
  }
  return std::nullopt;
}

std::optional<Cure> FindOverflow(Gpu& gpu, const Outcome& outcome) {
  const Trace& trace = outcome.recording.trace;
  RunOptions options = ForSideRun(outcome.options, outcome.result.capacity_bytes);
  const uint64_t cap_tried = options.allocator.overflow_bytes;
  const uint64_t lacking =
      trace.peak_live_bytes - std::min(trace.peak_live_bytes, outcome.result.capacity_bytes);
  // Doubling, since a real host refuses a cap beyond its size, however little of it is used.
  for (uint64_t gibibytes = std::max(lacking, cap_tried) / kGiB + 1; gibibytes <= UINT64_MAX / kGiB;
       gibibytes *= 2) {
    options.allocator.overflow_bytes = gibibytes * kGiB;
    const absl::StatusOr<RunResult> result = RunUnfrag(gpu, trace, options);
    if (!result.ok()) break;
    if (!result->failure) {
      if (result->stats.overflowed_bytes == 0) break;
      const uint64_t enough = (result->stats.peak_overflow_bytes / kGiB + 1) * kGiB;
      return Cure{absl::StrCat("Let the peak overflow into host memory (experimental). The replay "
                               "then completes: ",
                               DescribeOverflow(outcome.recording, *result)),
                  ExportCommand("", std::min(enough, gibibytes * kGiB))};
    }
    if (gibibytes > trace.peak_live_bytes / kGiB) break;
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
  UNFRAG_ASSIGN(const uint64_t most, MostCapacity(gpu));
  UNFRAG_ASSIGN(
      const std::optional<uint64_t> smallest,
      FindSmallestCapacity(LeastCapacity(trace, outcome.options.allocator), most, completes));
  if (!smallest) {
    return Cure{absl::StrCat("Use less memory: the replay fails even in ", FormatSize(most), ".")};
  }
  std::string text = absl::StrCat("Give the allocator ", FormatSize(*smallest));
  if (outcome.options.allocator.overflow_bytes != 0) text += " beside its overflow";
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
  const std::string launch = "python -m unfrag your_script.py";
  const uint64_t cap =
      outcome.result.stats.overflowed_bytes != 0 ? outcome.options.allocator.overflow_bytes : 0;
  if (outcome.ran_out_of_memory()) {
    UNFRAG_ASSIGN(std::optional<Cure> option, FindOption(gpu, outcome));
    if (!option) option = FindOverflow(gpu, outcome);
    if (option && must_switch) option->command += "\n" + launch;
    if (option) cures.push_back(*std::move(option));
  } else if (must_switch && outcome.grants_last_refusal.value_or(false)) {
    cures.push_back(
        {cap != 0 ? "Run the job under unfrag, with overflow." : "Run the job under unfrag.",
         cap != 0 ? ExportCommand("", cap) + "\n" + launch : launch});
    return cures;
  } else if (cap != 0 && outcome.grants_last_refusal.value_or(false)) {
    cures.push_back({"Let the peak overflow into host memory.", ExportCommand("", cap)});
    return cures;
  }
  UNFRAG_ASSIGN(cures.emplace_back(), FindMoreMemory(gpu, outcome));
  return cures;
}

}  // namespace unfrag::tool
