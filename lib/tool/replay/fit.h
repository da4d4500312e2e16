#ifndef UNFRAG_LIB_TOOL_REPLAY_FIT_H_
#define UNFRAG_LIB_TOOL_REPLAY_FIT_H_

#include <cstdint>
#include <functional>
#include <optional>

#include "absl/status/statusor.h"

namespace unfrag::tool {

inline constexpr uint64_t kFitStepBytes = uint64_t{2} << 20;

// Finds a multiple of kFitStepBytes, up to `most_bytes`, that completes while one step less does
// not. Placement depends on the capacity, so a yet smaller one may happen to complete too.
// Nothing below `least_bytes` is tried. Empty if `most_bytes` is too little.
absl::StatusOr<std::optional<uint64_t>> FindSmallestCapacity(
    uint64_t least_bytes, uint64_t most_bytes,
    const std::function<absl::StatusOr<bool>(uint64_t capacity_bytes)>& completes);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_REPLAY_FIT_H_
