#ifndef UNFRAG_LIB_CORE_ALLOCATOR_OVERFLOW_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_OVERFLOW_H_

#include <atomic>
#include <cstdint>

#include "absl/status/statusor.h"
#include "lib/core/driver/driver.h"

namespace unfrag::internal {

// The scopes without overflow that are open in this process.
inline std::atomic<int> overflow_suspensions = 0;
// Blocks that have overflowed. C code reads it too, so it is a plain number, accessed atomically.
inline uint64_t overflows_in_process = 0;

// As far as can be told without trying host chunks, which is not safe unasked (rule 70).
bool HostCouldHold(const Driver& driver, Bytes bytes);

// For overflow=on: this allocator's share of what the host can spare now.
Bytes AutomaticOverflowCap(const Driver& driver);

// Refuses a cap that the host cannot give, and a platform where host chunks do not work. Otherwise
// returns their size.
absl::StatusOr<Bytes> CheckOverflow(const Driver& driver, Bytes cap, Bytes device_granularity);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_OVERFLOW_H_
