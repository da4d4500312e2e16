#ifndef UNFRAG_TESTS_TOOL_FUZZ_CHECKS_H_
#define UNFRAG_TESTS_TOOL_FUZZ_CHECKS_H_

#include <cstdlib>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "lib/tool/trace/recording.h"

namespace unfrag::tool {

inline void Require(bool condition) {
  if (!condition) std::abort();
}

// Either a refusal that names the file, or a trace that keeps all that Trace promises.
inline void CheckReading(const absl::StatusOr<Recording>& recording, const char* name) {
  if (!recording.ok()) {
    return Require(absl::IsInvalidArgument(recording.status()) &&
                   absl::StartsWith(recording.status().message(), name));
  }
  const Trace& trace = recording->trace;
  std::vector<bool> live;
  for (const Trace::Row& row : trace.rows) {
    Require(row.stream < trace.streams.size());
    if (row.op == Trace::Op::kTrim) Require(row.block < trace.trims.size());
    if (row.op == Trace::Op::kStep || row.op == Trace::Op::kTrim) continue;
    if (row.op == Trace::Op::kAlloc) {
      Require(row.block == live.size());
      live.push_back(true);
    }
    Require(row.block < live.size() && live[row.block]);
    live[row.block] = row.op != Trace::Op::kFree;
  }
  Require(live.size() == trace.blocks.size());
  for (const Trace::Block& block : trace.blocks) {
    Require(block.bytes <= trace.peak_live_bytes && block.stack < trace.stacks.size());
    for (const uint32_t frame : trace.stacks[block.stack]) Require(frame < trace.frames.size());
    Require(block.stack == 0 || trace.call_sites.at(block.stack) < trace.frames.size());
  }
  for (const Refusal& refusal : recording->refusals.recovered) {
    Require(refusal.row <= trace.rows.size() && refusal.request.stack < trace.stacks.size());
  }
  if (const auto& fatal = recording->refusals.fatal) Require(fatal->row + 1 == trace.rows.size());
}

}  // namespace unfrag::tool

#endif  // UNFRAG_TESTS_TOOL_FUZZ_CHECKS_H_
