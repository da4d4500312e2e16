#include "lib/tool/replay/wording.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/core/driver/costs.h"

namespace unfrag::tool {
namespace {

constexpr size_t kListedRefusals = 5;

// Rounds down, so that a floor stays one.
std::string FormatFloor(double seconds) {
  const int digits = seconds < 0.1 ? 4 : 2;
  const double scale = std::pow(10, digits);
  return absl::StrFormat("%.*f", digits, std::floor(seconds * scale) / scale);
}

std::string Place(uint32_t line, size_t row) {
  return line != 0 ? absl::StrCat("line ", line) : absl::StrCat("event ", row + 1);
}

// Whether what the job held served the same requests as the replay does.
bool HeldIsComparable(const Outcome& outcome) {
  const Recording& recording = outcome.recording;
  return outcome.completed() && WhyOnlyAFloor(recording).empty() &&
         outcome.result.stats.overflowed_bytes == 0;
}

std::string DescribeRetrial(const Outcome& outcome, const Refusal& fatal) {
  if (!fatal.capacity_bytes) {
    return "The file does not say how much memory the job had: give that as --capacity.";
  }
  std::string text;
  if (fatal.by_limit) {
    text =
        "The device had room, so a limit such as torch.cuda.set_per_process_memory_fraction "
        "refused it. unfrag keeps to such a limit too. ";
  }
  const std::string memory =
      absl::StrCat("the ", FormatSize(*fatal.capacity_bytes),
                   fatal.by_limit ? " that the job had held" : " that the job could reach");
  if (!outcome.grants_last_refusal) return absl::StrCat(text, "This GPU lacks ", memory, ".");
  absl::StrAppend(&text, "Replayed in ", memory, ", unfrag ");
  const bool overflow_on = outcome.options.allocator.overflow_bytes != 0;
  if (!*outcome.grants_last_refusal) {
    const bool job_overflowed = !fatal.by_limit && fatal.live_bytes > *fatal.capacity_bytes;
    return absl::StrCat(text, "runs out of memory too.",
                        job_overflowed && !overflow_on
                            ? " The job had more live than that, so it had overflow on: give the "
                              "same --options to see it fail as it did."
                            : "");
  }
  if (overflow_on) text += "with overflow ";
  absl::StrAppend(&text, "gets past this request. That says nothing of the rest of the job");
  if (outcome.recording.made_under_unfrag) {
    return text + ", and the file does not record its options, pools or graphs.";
  }
  return text +
         (fatal.by_limit ? "." : ", or of a memory fraction, which the file does not record.");
}

std::string ListRecovered(const std::vector<Refusal>& refusals) {
  std::vector<std::string> items;
  for (const Refusal& refusal : absl::MakeSpan(refusals).subspan(0, kListedRefusals)) {
    items.push_back(absl::StrCat(FormatSize(refusal.request.bytes), " at ",
                                 Place(refusal.request.line, refusal.row)));
  }
  if (refusals.size() > items.size()) {
    items.push_back(absl::StrCat("and ", FormatCount(refusals.size() - items.size()), " more"));
  }
  return absl::StrCat(
      "Refusals that the job recovered from do not count: ", absl::StrJoin(items, ", "), ".");
}

// The lines above what was held add up to it.
std::vector<Figure> ListStateFigures(const Recording& recording) {
  const Stats& stats = recording.state->stats;
  const Usage& usage = recording.state->usage;
  const uint64_t rounding = RoundingBytes(*recording.state);
  std::vector<Figure> figures;
  const auto add = [&](std::string name, uint64_t bytes, bool even_zero = false) {
    if (bytes != 0 || even_zero) figures.push_back({std::move(name), FormatSize(bytes)});
  };
  add("Live", usage.live_bytes - rounding, true);
  add("Rounding of live blocks", rounding);
  add("Freed, waiting on streams", usage.pending_bytes);
  add("Free, pinned by pools", usage.pinned_bytes);
  add("Free, beside live blocks", usage.stranded_bytes, true);
  add("Free, and idle", usage.idle_bytes, true);
  add(RecordedHolder(recording) + " held in all", stats.physical_bytes, true);
  add("And in host memory", stats.overflow_bytes);
  return figures;
}

}  // namespace

uint64_t RoundingBytes(const Snapshot& snapshot) {
  const Stats& stats = snapshot.stats;
  const uint64_t requested =
      stats.live_bytes - std::min(stats.live_bytes, stats.overflow_live_bytes);
  return snapshot.usage.live_bytes - std::min(snapshot.usage.live_bytes, requested);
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

std::string RecordedHolder(const Recording& recording) {
  return recording.made_under_unfrag ? "The job" : "PyTorch";
}

std::vector<Figure> ListFigures(const Outcome& outcome) {
  const Recording& recording = outcome.recording;
  const RunResult& result = outcome.result;
  const uint64_t live = recording.peak_live_bytes();
  const uint64_t held = result.counts.peak_physical_bytes;
  // What was held served peaks that the file does not show, so no percentages invite a comparison.
  if (recording.state) {
    std::vector<Figure> figures = ListStateFigures(recording);
    figures.push_back({"unfrag, for the live blocks alone", FormatSize(held)});
    return figures;
  }

  const auto beside_live = [&](uint64_t bytes) {
    if (!HeldIsComparable(outcome) || live == 0 || bytes < live) return FormatSize(bytes);
    return absl::StrCat(FormatSize(bytes), " (", FormatExcess(bytes, live), ")");
  };
  std::vector<Figure> figures = {
      {outcome.failed_row() != nullptr ? "Peak live, whole trace" : "Peak live", FormatSize(live)}};
  if (recording.refusals.fatal) {
    figures.push_back({"With the refused request", FormatSize(recording.trace.peak_live_bytes)});
  }
  figures.push_back(
      {recording.short_history ? "unfrag, for this history alone" : "unfrag held at most",
       beside_live(held)});
  if (outcome.options.allocator.overflow_bytes != 0) {
    figures.push_back({"Host memory held at most", FormatSize(result.stats.peak_overflow_bytes)});
  }
  if (recording.torch) {
    figures.push_back({RecordedHolder(recording) + " held, as recorded",
                       beside_live(recording.torch->peak_held_bytes)});
  }
  figures.insert(figures.end(), {{"Remapped", FormatSize(result.stats.remapped_bytes)},
                                 {"Stream waits", FormatCount(result.stats.stream_waits)},
                                 {"Host waits", FormatCount(result.counts.host_waits)}});
  if (outcome.trims() != 0) {
    figures.insert(figures.end(), {{"Trims", FormatCount(outcome.trims())},
                                   {"Given back", FormatSize(result.stats.released_bytes)}});
  }
  figures.push_back(
      {"Driver time, modelled",
       absl::StrFormat("%.1f ms", 1e3 * ModelledDriverSeconds(result.counts.driver))});
  return figures;
}

std::string DescribeVerdict(const Outcome& outcome) {
  const Recording& recording = outcome.recording;
  const uint64_t needed = recording.trace.peak_live_bytes;
  if (recording.state) return FormatSize(needed) + " was live when this snapshot was taken.";
  const std::string need =
      recording.refusals.fatal
          ? "With the request that it was refused, the job needs " + FormatSize(needed) + " live"
          : "At its peak in this file, the job has " + FormatSize(needed) + " live";
  if (outcome.ran_out_of_memory()) {
    const uint64_t cap = outcome.options.allocator.overflow_bytes;
    std::string capacity = FormatSize(outcome.result.capacity_bytes);
    if (cap == kAutomaticOverflowBytes) {
      return absl::StrCat(need, ". The replay fails in ", capacity, ", even with overflow.");
    }
    if (cap != 0) absl::StrAppend(&capacity, " and ", FormatSize(cap), " of overflow");
    return LeastCapacity(recording.trace, outcome.options.allocator) > outcome.result.capacity_bytes
               ? absl::StrCat(need, ". That is more than ", capacity, ", however it is placed.")
               : absl::StrCat(need, ". That alone would fit in ", capacity,
                              ", yet the replay fails.");
  }
  if (!HeldIsComparable(outcome)) return need + ".";
  const uint64_t held = outcome.result.counts.peak_physical_bytes;
  std::string text = absl::StrCat(need, ", and unfrag holds ", FormatSize(held), " to serve it.");
  if (recording.torch && !recording.made_under_unfrag) {
    const uint64_t theirs = recording.torch->peak_held_bytes;
    absl::StrAppend(&text, " PyTorch held ",
                    FormatSize(std::max(theirs, held) - std::min(theirs, held)),
                    theirs < held ? " less." : " more.");
  }
  return text;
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
  if (const Trace::Row* row = outcome.failed_row()) {
    absl::StrAppend(&text, " at ", Place(row->line, outcome.result.rows_done));
  }
  return text;
}

std::string DescribeOverflow(const Recording& recording, const RunResult& result) {
  const OverflowFigures& figures = result.overflow;
  std::string text = absl::StrFormat(
      "%s of %s step%s would overflow, with at most %s live in host memory, and %s served there in "
      "all. Modelled, that adds at least %s s.",
      FormatCount(figures.steps_on_host), FormatCount(figures.steps), figures.steps == 1 ? "" : "s",
      FormatSize(figures.peak_live_bytes), FormatSize(result.stats.overflowed_bytes),
      FormatFloor(figures.least_added_seconds));
  if (figures.steps_inferred) text += " The file marks no steps, so they are inferred.";
  if (figures.steps > 2 && figures.steps_on_host > figures.steps / 2) {
    text += " Most steps overflow: the job does not fit, and would crawl.";
  }
  if (const std::string cause = WhyOnlyAFloor(recording); !cause.empty()) {
    absl::StrAppend(&text, " It may take more: ", cause, ".");
  }
  return text + " In PyTorch, cold activations are spilled first, which a replay cannot show.";
}

std::vector<std::string> DescribeOverflow(const Outcome& outcome) {
  if (outcome.options.allocator.overflow_bytes == 0) return {};
  if (outcome.result.stats.overflowed_bytes == 0) {
    return {outcome.completed() ? "Nothing would overflow."
                                : "Up to the failure, nothing overflows."};
  }
  return {
      absl::StrCat(outcome.completed() ? "" : "Up to the failure, ",
                   DescribeOverflow(outcome.recording, outcome.result)),
      absl::StrFormat("The model has an H100's costs for each GiB: %g s to make host chunks, and "
                      "%g s each for one write and one read. Kernels that read a block many "
                      "times take far longer.",
                      internal::cost::kMakeHostChunks / 1e6, internal::cost::kCopyEachWay / 1e6)};
}

std::vector<std::string> DescribeRefusals(const Outcome& outcome) {
  const Recording& recording = outcome.recording;
  std::vector<std::string> sentences;
  if (const std::optional<Refusal>& fatal = recording.refusals.fatal) {
    const Trace::Block& request = fatal->request;
    sentences.push_back(
        absl::StrFormat("The job ran out of memory asking for %s with %s live, at %s.",
                        FormatSize(request.bytes), FormatSize(fatal->live_bytes),
                        request.stack != 0 ? recording.trace.CallSite(request.stack)
                                           : Place(request.line, fatal->row)));
    sentences.push_back(DescribeRetrial(outcome, *fatal));
  }
  if (!recording.refusals.recovered.empty()) {
    sentences.push_back(ListRecovered(recording.refusals.recovered));
  }
  return sentences;
}

std::string WhyOnlyAFloor(const Recording& recording) {
  if (recording.refusals.fatal) return "the job never got past the request that it was refused";
  if (recording.state || recording.short_history) return "the file may not hold the job's peak";
  return "";
}

}  // namespace unfrag::tool
