#include "lib/tool/trace/refusal.h"

#include <algorithm>

namespace unfrag::tool {
namespace {

// A dying job may still allocate a little, to log or to gather a metric.
constexpr uint64_t kLeastRecoveryBytes = uint64_t{1} << 20;

bool Recovered(const Trace& trace, const Refusal& refusal) {
  absl::uint128 allocated = 0;
  for (size_t i = refusal.row; i < trace.rows.size(); ++i) {
    if (trace.rows[i].op == Trace::Op::kAlloc) allocated += trace.blocks[trace.rows[i].block].bytes;
  }
  return allocated >= std::min(refusal.request.bytes, kLeastRecoveryBytes);
}

}  // namespace

Refusals JudgeRefusals(std::vector<Refusal> refusals, Trace& trace) {
  Refusals judged = {.granted_peak_bytes = trace.peak_live_bytes};
  if (!refusals.empty() && !Recovered(trace, refusals.back())) {
    const Refusal& fatal = judged.fatal.emplace(refusals.back());
    // A framework collects its garbage and asks again, so one failure may be refused twice.
    const auto is_earlier_try = [&](const Refusal& refusal) {
      return refusal.request.bytes == fatal.request.bytes &&
             std::none_of(trace.rows.begin() + static_cast<ptrdiff_t>(refusal.row),
                          trace.rows.begin() + static_cast<ptrdiff_t>(fatal.row),
                          [](const Trace::Row& row) { return row.op == Trace::Op::kAlloc; });
    };
    refusals.pop_back();
    if (!refusals.empty() && is_earlier_try(refusals.back())) refusals.pop_back();
    trace = EndWithRequest(std::move(trace), fatal);
  }
  judged.recovered = std::move(refusals);
  return judged;
}

Trace EndWithRequest(Trace trace, const Refusal& refusal) {
  const Trace::Block& request = refusal.request;
  trace.rows.resize(refusal.row);
  const auto block = static_cast<uint32_t>(trace.Count(Trace::Op::kAlloc, refusal.row));
  trace.blocks.resize(block);
  trace.blocks.push_back(request);
  trace.rows.push_back({Trace::Op::kAlloc, block, request.stream, request.line});
  trace.peak_live_bytes =
      std::max(trace.peak_live_bytes, Saturated(absl::uint128(refusal.live_bytes) + request.bytes));
  return trace;
}

}  // namespace unfrag::tool
