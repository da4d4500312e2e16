// The steps that keep the books abreast of the device.

#ifndef UNFRAG_LIB_ALLOCATOR_UPKEEP_H_
#define UNFRAG_LIB_ALLOCATOR_UPKEEP_H_

#include "absl/status/statusor.h"
#include "lib/allocator/engine.h"

namespace unfrag::internal {

enum class Settling {
  kByRule,      // As Options::reuse allows.
  kEverything,  // Even where reuse across streams is off.
};

// Finds out what work has ended, and acts on that: settles free memory, ends exports, removes dead
// pools and retires aliases. Never waits.
absl::StatusOr<Outlook> CatchUp(Engine& engine, StreamId viewer, Settling settling)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

// Waits for all fenced work, and catches up.
absl::StatusOr<Outlook> WaitAndCatchUp(Engine& engine, StreamId viewer)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

// Waits for all work on the device, known or not. Refused during a capture, which it would break.
absl::Status WaitForDevice(Engine& engine) ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

// Asks the policy.
Policy::Decision Decide(Engine& engine, uint64_t request_bytes = 0, Bytes blocked = {})
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

// Gives back all it can beyond `keep`, waiting on the host if that frees more.
absl::Status Trim(Engine& engine, Bytes keep) ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

// Runs now and then after a free: fences streams, closes holes, and shrinks if the policy says so.
// Never waits for another thread's miss, and leaves any failure for the next miss to meet.
void DoChores(Engine& engine, Chores chores) ABSL_LOCKS_EXCLUDED(engine.slow, engine.hot);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_UPKEEP_H_
