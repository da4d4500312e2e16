#ifndef UNFRAG_POLICY_H_
#define UNFRAG_POLICY_H_

#include <cstdint>

#include "unfrag/types.h"

namespace unfrag {

// Decides when to grow, remap, wait or shrink. A decision is a preference: no policy can break the
// budget, endanger queued work, or fail a request that fits.
class Policy {
 public:
  struct Figures {
    uint64_t request_bytes = 0;    // Zero in maintenance.
    uint64_t live_bytes = 0;       // Without the request.
    uint64_t peak_live_bytes = 0;  // Since the last trim, counting the request.
    uint64_t physical_bytes = 0;
    uint64_t budget_bytes = kUnlimited;
    uint64_t blocked_bytes = 0;  // Freed after use on several streams, and usable by none yet.
    uint64_t churn_bytes = 0;    // Remaps that took driver calls, since the last trim.
  };

  // Three marks on the physical footprint.
  struct Decision {
    // Up to here, grow. Beyond, move free chunks first.
    uint64_t remap_above_bytes = kUnlimited;
    // Up to here, grow rather than make a stream wait for another stream's frees.
    uint64_t wait_above_bytes = kUnlimited;
    // Beyond this, give chunks back to the driver once they are free and their work has ended.
    uint64_t release_above_bytes = kUnlimited;
  };

  virtual ~Policy() = default;

  // Called before a miss maps memory, and now and then after frees, by one thread at a time for
  // each allocator. Must not call that allocator.
  virtual Decision Decide(const Figures& figures) noexcept = 0;
};

}  // namespace unfrag

#endif  // UNFRAG_POLICY_H_
