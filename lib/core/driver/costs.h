// What the driver's calls cost, in microseconds of the caller's time. Measured on an H100 80GB with
// driver 580.178; docs/gpu.md has the method. None of these calls waits for a running kernel.

#ifndef UNFRAG_LIB_CORE_DRIVER_COSTS_H_
#define UNFRAG_LIB_CORE_DRIVER_COSTS_H_

#include <cstdint>

namespace unfrag::internal::cost {

// For each handle. Chunks of 2 to 20 MiB cost about the same.
inline constexpr uint64_t kCreate = 11;
inline constexpr uint64_t kMap = 6;
inline constexpr uint64_t kAccess = 26;
inline constexpr uint64_t kUnmap = 23;
inline constexpr uint64_t kRelease = 17;

inline constexpr double kRecordEvent = 0.22;

// For each GiB of host memory.
inline constexpr double kMakeHostChunks = 220'000;
inline constexpr double kCopyEachWay = 20'000;

}  // namespace unfrag::internal::cost

#endif  // UNFRAG_LIB_CORE_DRIVER_COSTS_H_
