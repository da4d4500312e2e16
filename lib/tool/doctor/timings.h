#ifndef UNFRAG_LIB_TOOL_DOCTOR_TIMINGS_H_
#define UNFRAG_LIB_TOOL_DOCTOR_TIMINGS_H_

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/tool/gpu/gpu.h"

namespace unfrag::tool {

inline constexpr size_t kTimedCalls = 5;

// The host's time in one call on one chunk like the allocator's, over kTimedCalls calls.
struct CallTiming {
  const char* call;
  size_t chunk_bytes;  // Zero for a call that takes no chunk.
  double idle_median_us = 0;
  double busy_median_us = 0;  // Beside an unrelated kernel.
  double busy_worst_us = 0;   // A call that waits for the kernel shows here.
};

absl::StatusOr<std::vector<CallTiming>> TimeVmmCalls(const Gpu& gpu);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_DOCTOR_TIMINGS_H_
