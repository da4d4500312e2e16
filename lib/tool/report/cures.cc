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
  if (tried.headroom_bytes != 0 || tried.headroom_fraction != 0) {
    candidates.push_back({"headroom=0", "Leave no headroom"});
  }
  candidates.insert(candidates.end(),
                    {{"chunk=2MiB", "Use the smallest chunks, which strand least"},
                     {"slack=1%", "Remap sooner"},
                     {"slack=100%", "Remap later"}});
  return candidates;
}

constexpr uint64_t kMiB = uint64_t{1} << 20;
constexpr uint64_t kGiB = uint64_t{1} << 30;

std::string OverflowOption(uint64_t cap_bytes) {
  if (cap_bytes == kAutomaticOverflowBytes) return "overflow=on";
  return cap_bytes % kGiB == 0 ? absl::StrCat("overflow=", cap_bytes / kGiB, "GiB")
                               : absl::StrCat("overflow=", (cap_bytes - 1) / kMiB + 1, "MiB");
}

bool RanUnderPyTorchsAllocator(const Recording& recording) {
  return recording.torch && !recording.made_under_unfrag;
}

constexpr const char* kLaunchCommand = "python -m unfrag your_script.py";

std::string ExportCommand(const std::string& options, const Recording& recording) {
  std::string command = "export UNFRAG=" + options;
  if (RanUnderPyTorchsAllocator(recording)) absl::StrAppend(&command, "\n", kLaunchCommand);
  return command;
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
    // Whatever the replay relied on must be in the command too.
    const uint64_t cap = options.allocator.overflow_bytes;
    return Cure{
        absl::StrCat(candidate.effect, ". With this option the replay completes in the same ",
                     FormatSize(outcome.result.capacity_bytes), "."),
        ExportCommand(candidate.options + (cap != 0 ? "," + OverflowOption(cap) : ""), recording)};
  }
  return std::nullopt;
}

// The automatic cap comes first: one that just covers a failed request fails later in the step.
// The others double, since a real host refuses a cap beyond its size, however little of it is used.
std::vector<uint64_t> ListOverflowCaps(const Outcome& outcome) {
  const uint64_t peak = outcome.recording.trace.peak_live_bytes;
  const uint64_t lacking = peak - std::min(peak, outcome.result.capacity_bytes);
  std::vector<uint64_t> caps = {kAutomaticOverflowBytes};
  for (uint64_t gibibytes = lacking / kGiB + 1; gibibytes <= UINT64_MAX / kGiB; gibibytes *= 2) {
    caps.push_back(gibibytes * kGiB);
    if (caps.back() > peak) break;
  }
  return caps;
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

std::optional<Cure> FindOverflowCure(Gpu& gpu, const Outcome& outcome) {
  RunOptions options = ForSideRun(outcome.options, outcome.result.capacity_bytes);
  for (const uint64_t cap : ListOverflowCaps(outcome)) {
    options.allocator.overflow_bytes = cap;
    const absl::StatusOr<RunResult> result = RunUnfrag(gpu, outcome.recording.trace, options);
    if (!result.ok()) break;
    if (result->failure) continue;
    if (result->stats.overflowed_bytes == 0) break;
    return Cure{"Let the peak overflow into host memory. The replay then completes: " +
                    DescribeOverflow(outcome.recording, *result),
                ExportCommand(OverflowOption(cap), outcome.recording)};
  }
  return std::nullopt;
}

absl::StatusOr<std::vector<Cure>> FindCures(Gpu& gpu, const Outcome& outcome) {
  const Recording& recording = outcome.recording;
  const std::optional<Refusal>& fatal = recording.refusals.fatal;
  std::vector<Cure> cures;
  if (!fatal && !outcome.ran_out_of_memory()) return cures;

  if (fatal && fatal->by_limit) {
    cures.push_back({"Raise the memory fraction, or the budget: the device had room."});
  }
  std::optional<Cure> cure;
  if (outcome.ran_out_of_memory()) {
    UNFRAG_ASSIGN(cure, FindOption(gpu, outcome));
    if (!cure) cure = FindOverflowCure(gpu, outcome);
  } else if (outcome.grants_last_refusal.value_or(false)) {
    if (outcome.result.stats.overflowed_bytes != 0) {
      cure = FindOverflowCure(gpu, outcome);
    } else if (RanUnderPyTorchsAllocator(recording)) {
      cure = {"Run the job under unfrag.", kLaunchCommand};
    }
  }
  if (cure) cures.push_back(*cure);
  if (cure && !outcome.ran_out_of_memory()) return cures;
  UNFRAG_ASSIGN(cures.emplace_back(), FindMoreMemory(gpu, outcome));
  return cures;
}

}  // namespace unfrag::tool
