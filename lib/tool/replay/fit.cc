#include "lib/tool/replay/fit.h"

#include <algorithm>

#include "lib/core/base/status.h"

namespace unfrag::tool {

absl::StatusOr<std::optional<uint64_t>> FindSmallestCapacity(
    uint64_t least_bytes, uint64_t most_bytes,
    const std::function<absl::StatusOr<bool>(uint64_t capacity_bytes)>& completes) {
  if (least_bytes == 0) return 0;
  // In steps from here on.
  const uint64_t most = most_bytes / kFitStepBytes;
  uint64_t failing = (least_bytes - 1) / kFitStepBytes;
  uint64_t passing = 0;

  // Most traces need under 1% more than is live, so the first stride is about half of that.
  for (uint64_t stride = std::max<uint64_t>(failing / 256, 8); passing == 0; stride *= 2) {
    if (failing >= most) return std::nullopt;
    const uint64_t steps = std::min(failing + stride, most);
    UNFRAG_ASSIGN(const bool completed, completes(steps * kFitStepBytes));
    (completed ? passing : failing) = steps;
  }
  while (passing - failing > 1) {
    const uint64_t steps = failing + (passing - failing) / 2;
    UNFRAG_ASSIGN(const bool completed, completes(steps * kFitStepBytes));
    (completed ? passing : failing) = steps;
  }
  return passing * kFitStepBytes;
}

}  // namespace unfrag::tool
