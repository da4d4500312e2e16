// Requests that the recorded job was refused, and whether the last one ended it.

#ifndef UNFRAG_LIB_TOOL_TRACE_REFUSAL_H_
#define UNFRAG_LIB_TOOL_TRACE_REFUSAL_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "lib/tool/trace/trace.h"

namespace unfrag::tool {

struct Refusal {
  size_t row = 0;  // The rows before this one had run.
  Trace::Block request;
  uint64_t live_bytes = 0;
  std::optional<uint64_t> capacity_bytes;  // What the job could reach, if the file says.
  // The device had room, so a limit refused it. The capacity is then the least that it can be.
  bool by_limit = false;
};

struct Refusals {
  std::vector<Refusal> recovered;
  std::optional<Refusal> fatal;
  uint64_t granted_peak_bytes = 0;  // The peak live bytes without the fatal request.
};

// Sorts refusals, given in order. If the job did not recover from the last one, `trace` is made to
// end with that request.
Refusals JudgeRefusals(std::vector<Refusal> refusals, Trace& trace);

// The rows before the refusal, and then its request.
Trace EndWithRequest(Trace trace, const Refusal& refusal);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_TRACE_REFUSAL_H_
