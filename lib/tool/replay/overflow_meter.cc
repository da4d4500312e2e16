#include "lib/tool/replay/overflow_meter.h"

#include <algorithm>
#include <utility>

#include "lib/core/driver/costs.h"

namespace unfrag::tool {
namespace {

// Frameworks do not mark steps, so they are found as the large swings in the number of live blocks.
// Unlike their bytes, that number is about the same for a small batch as for a large one.
std::vector<size_t> InferStepEnds(const Trace& trace) {
  std::vector<uint64_t> live;
  uint64_t count = 0;
  for (const Trace::Row& row : trace.rows) {
    if (row.op == Trace::Op::kAlloc) ++count;
    if (row.op == Trace::Op::kFree) --count;
    live.push_back(count);
  }
  if (live.empty()) return {};
  // Without the start and the end, where a job loads and drops its model.
  const auto rows = std::ssize(live);
  const auto [least, most] = std::minmax_element(live.begin() + rows / 4, live.end() - rows / 8);
  const uint64_t swing = *most - *least;
  const uint64_t large = std::max<uint64_t>(swing - swing / 4, 1);

  // A step ends at the trough between a large fall and a large rise.
  std::vector<size_t> ends;
  uint64_t top = 0;
  size_t trough = 0;
  bool falling = false;
  for (size_t row = 0; row < live.size(); ++row) {
    if (!falling) {
      top = std::max(top, live[row]);
      falling = top - live[row] >= large;
      trough = row;
    } else if (live[row] <= live[trough]) {
      trough = row;
    } else if (live[row] - live[trough] >= large) {
      ends.push_back(trough);
      falling = false;
      top = live[row];
    }
  }
  return ends;
}

}  // namespace

OverflowMeter::OverflowMeter(const Trace& trace) : trace_(trace) {
  for (size_t row = 0; row < trace.rows.size(); ++row) {
    if (trace.rows[row].op == Trace::Op::kStep) step_ends_.push_back(row);
  }
  figures_.steps_inferred = step_ends_.empty();
  if (figures_.steps_inferred) step_ends_ = InferStepEnds(trace);
}

void OverflowMeter::Note(size_t rows_done, const Stats& now) {
  if (rows_done == 0) return;
  // A stretch that allocates nothing, as at the end of a job, is no step.
  if (trace_.rows[rows_done - 1].op == Trace::Op::kAlloc) {
    if (!std::exchange(step_counted_, true)) ++figures_.steps;
    if (now.overflow_live_bytes > 0 && !std::exchange(step_on_host_, true))
      ++figures_.steps_on_host;
  }
  if (steps_ended_ < step_ends_.size() && step_ends_[steps_ended_] < rows_done) {
    ++steps_ended_;
    step_counted_ = step_on_host_ = false;
  }

  const uint64_t pinned = now.overflow_bytes - std::min(now.overflow_bytes, last_.overflow_bytes);
  const uint64_t served = now.overflowed_bytes - last_.overflowed_bytes;
  const double byte_costs = static_cast<double>(pinned) * internal::cost::kMakeHostChunks +
                            2 * static_cast<double>(served) * internal::cost::kCopyEachWay;
  figures_.least_added_seconds += byte_costs / (1 << 30) / 1e6;
  figures_.peak_live_bytes = std::max(figures_.peak_live_bytes, now.overflow_live_bytes);
  last_ = now;
}

}  // namespace unfrag::tool
