#include "lib/tool/report/story.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "lib/core/base/status.h"

namespace unfrag::tool {
namespace {

constexpr size_t kMostPeriods = 1000;  // About one for each pixel.

// A stream never waits for itself, so with only one, the out-of-memory error calls all this free.
void SettleTheOnlyStream(Snapshot& snapshot) {
  snapshot.usage.idle_bytes += std::exchange(snapshot.usage.pending_bytes, 0);
  for (Snapshot::Region& region : snapshot.pools.front().regions) {
    for (Snapshot::Range& range : region.ranges) {
      if (range.state == Snapshot::State::kPending) range.state = Snapshot::State::kFree;
    }
  }
}

absl::StatusOr<Moment> Capture(const Trace& trace, const ReplayPosition& position,
                               Allocator& allocator) {
  Moment moment = {position.rows_done};
  UNFRAG_ASSIGN(moment.snapshot, allocator.TakeSnapshot());
  const auto on_first_stream = [&](const Trace::Block& block) {
    return block.stream == trace.blocks.front().stream && !block.used_elsewhere;
  };
  if (std::ranges::all_of(trace.blocks, on_first_stream)) SettleTheOnlyStream(moment.snapshot);
  absl::flat_hash_map<uint64_t, const Trace::Block*> blocks;
  for (size_t i = 0; i < position.addresses.size(); ++i) {
    if (void* address = position.addresses[i]) {
      blocks[reinterpret_cast<uint64_t>(address)] = &trace.blocks[i];
    }
  }
  for (Snapshot::Region& region : moment.snapshot.pools.front().regions) {
    for (Snapshot::Range& range : region.ranges) {
      const auto found = blocks.find(range.address);
      if (found == blocks.end()) continue;
      const Trace::Block& block = *found->second;
      if (block.stack != 0) {
        range.tag = trace.CallSite(block.stack);
      } else if (block.line != 0) {
        range.tag = absl::StrCat("line ", block.line);
      }
    }
  }
  return moment;
}

// The moments from `first` rows done to `last`. Fewer if the replay fails, as a GPU's may this
// time.
absl::StatusOr<std::vector<Moment>> Revisit(Gpu& gpu, const Trace& whole, RunOptions options,
                                            size_t first, size_t last) {
  Trace trace = whole;
  trace.rows.resize(last);
  options.allocator.trace_path.clear();
  std::vector<Moment> moments;
  absl::Status status;
  options.observer = [&, inner = options.observer](const ReplayPosition& at, Allocator& allocator) {
    if (inner) inner(at, allocator);
    if (at.rows_done != first + moments.size()) return;
    absl::StatusOr<Moment> moment = Capture(trace, at, allocator);
    status.Update(moment.status());
    if (moment.ok()) moments.push_back(*std::move(moment));
  };
  UNFRAG_TRY(RunUnfrag(gpu, trace, options).status());
  UNFRAG_TRY(status);
  return moments;
}

// Reads the allocator's counters after every row.
struct Chronicle {
  void Note(size_t rows_done, const Stats& now) {
    if (rows_done == 0) return;
    periods.resize((rows_done - 1) / rows_per_period + 1);
    Period& period = periods.back();
    period.least_live_bytes = std::min(period.least_live_bytes, now.live_bytes);
    period.most_live_bytes = std::max(period.most_live_bytes, now.live_bytes);
    period.most_held_bytes = std::max(period.most_held_bytes, now.physical_bytes);
    period.most_with_host_bytes =
        std::max(period.most_with_host_bytes, now.physical_bytes + now.overflow_bytes);
    if (trace.rows[rows_done - 1].op == Trace::Op::kTrim && rows_done > rows_noted) ++period.trims;
    period.overflowed_bytes += now.overflowed_bytes - last.overflowed_bytes;
    period.grown_bytes += now.grown_bytes - last.grown_bytes;
    period.released_bytes += now.released_bytes - last.released_bytes;
    period.waits += now.stream_waits + now.host_waits - last.stream_waits - last.host_waits;

    const uint64_t remapped = now.remapped_bytes - last.remapped_bytes;
    period.remapped_bytes += remapped;
    if (remapped > largest_remap_bytes) {
      largest_remap_bytes = remapped;
      rows_at_remap = rows_done;
    }
    if (now.peak_live_bytes > last.peak_live_bytes) rows_at_peak = rows_done;
    last = now;
    rows_noted = rows_done;  // A row that fails leaves the count as it was.
  }

  void AddTorch(const TorchFigures& torch) {
    auto next = torch.held.begin();
    uint64_t held = 0;
    for (size_t i = 0; i < periods.size(); ++i) {
      uint64_t& most = periods[i].most_torch_bytes = held;
      for (; next != torch.held.end() && next->row < (i + 1) * rows_per_period; ++next) {
        held = next->bytes;
        most = std::max(most, held);
      }
    }
  }

  const Trace& trace;
  size_t rows_per_period = 1;
  std::vector<Period> periods;
  Stats last;
  size_t rows_noted = 0;
  uint64_t largest_remap_bytes = 0;
  size_t rows_at_remap = 0;
  size_t rows_at_peak = 0;
};

}  // namespace

absl::StatusOr<Story> TellStory(Gpu& gpu, const Recording& recording, const RunOptions& options) {
  const Trace& trace = recording.trace;
  Chronicle chronicle = {.trace = trace, .rows_per_period = trace.rows.size() / kMostPeriods + 1};
  absl::StatusOr<Moment> at_end;
  RunOptions watched = options;
  watched.observer = [&](const ReplayPosition& position, Allocator& allocator) {
    if (options.observer) options.observer(position, allocator);
    chronicle.Note(position.rows_done, allocator.GetStats());
    if (position.last) at_end = Capture(trace, position, allocator);
  };
  UNFRAG_ASSIGN(Outcome outcome, ReplayRecording(gpu, recording, watched));
  outcome.options = options;
  UNFRAG_TRY(RetryLastRefusal(gpu, outcome));
  Story story = {std::move(outcome), chronicle.rows_per_period};
  UNFRAG_ASSIGN(story.cures, FindCures(gpu, story.outcome));
  if (recording.state) {
    story.main = {trace.rows.size(), *recording.state};
    return story;
  }

  if (recording.torch) chronicle.AddTorch(*recording.torch);
  story.periods = std::move(chronicle.periods);
  UNFRAG_ASSIGN(story.main, std::move(at_end));
  if (story.outcome.failed_row() == nullptr) {
    const std::optional<Refusal>& fatal = recording.refusals.fatal;
    const size_t rows = fatal ? fatal->row : chronicle.rows_at_peak;
    UNFRAG_ASSIGN(auto moments, Revisit(gpu, trace, options, rows, rows));
    if (!moments.empty()) story.main = std::move(moments.front());
  }
  if (const size_t rows = chronicle.rows_at_remap; rows != 0) {
    UNFRAG_ASSIGN(auto moments, Revisit(gpu, trace, options, rows - 1, rows));
    if (moments.size() == 2 &&
        moments[1].snapshot.stats.remapped_bytes > moments[0].snapshot.stats.remapped_bytes) {
      story.remap = {std::move(moments[0]), std::move(moments[1])};
    }
  }
  return story;
}

}  // namespace unfrag::tool
