#ifndef UNFRAG_SLEEP_H_
#define UNFRAG_SLEEP_H_

#include "absl/status/status.h"
#include "unfrag/allocator.h"

namespace unfrag {

enum class Contents { kDrop, kKeep };

// Waits for the whole device, then gives the pool's physical memory back and keeps its addresses.
// With kKeep, its blocks are saved in host memory. Until Wake, its blocks may be freed but not
// touched. Refused for the default pool, for a pool with an export or a registration, and during a
// capture. Any capture under way must have been announced, and any stream of another device that
// still uses the pool must be attached.
absl::Status Sleep(Allocator& allocator, PoolId pool, Contents contents);

// Backs the same addresses again, ready for any stream. After a failure the pool is still asleep,
// with its saved contents intact. Waking a pool that is awake does nothing.
absl::Status Wake(Allocator& allocator, PoolId pool);

}  // namespace unfrag

#endif  // UNFRAG_SLEEP_H_
