// How often and how far a replay overflows into host memory, and what that would cost.

#ifndef UNFRAG_LIB_TOOL_REPLAY_OVERFLOW_METER_H_
#define UNFRAG_LIB_TOOL_REPLAY_OVERFLOW_METER_H_

#include <cstdint>
#include <vector>

#include "lib/tool/trace/trace.h"
#include "unfrag/telemetry.h"

namespace unfrag::tool {

struct OverflowFigures {
  uint64_t steps = 0;  // Those that the replay reached.
  uint64_t steps_on_host = 0;
  bool steps_inferred = false;  // The trace marks none.
  uint64_t peak_live_bytes = 0;
  // A model: host chunks are made, and each overflowed byte is written once and read once.
  double least_added_seconds = 0;
};

class OverflowMeter {
 public:
  explicit OverflowMeter(const Trace& trace);

  // Takes the allocator's counters after each row.
  void Note(size_t rows_done, const Stats& now);
  const OverflowFigures& figures() const { return figures_; }

 private:
  const Trace& trace_;
  std::vector<size_t> step_ends_;  // Rows, in order.
  size_t steps_ended_ = 0;
  bool step_counted_ = false;
  bool step_on_host_ = false;
  Stats last_;
  OverflowFigures figures_;
};

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_REPLAY_OVERFLOW_METER_H_
