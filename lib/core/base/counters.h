#ifndef UNFRAG_LIB_CORE_BASE_COUNTERS_H_
#define UNFRAG_LIB_CORE_BASE_COUNTERS_H_

#include "lib/core/base/locks.h"
#include "unfrag/telemetry.h"

namespace unfrag::internal {

// The part of Stats that hits never change. It has its own lock, so that reading it never waits for
// the driver.
class Counters {
 public:
  template <typename Change>
  void Update(Change change) {
    const Guard guard(lock_);
    change(stats_);
  }
  Stats Read() const {
    const Guard guard(lock_);
    return stats_;
  }

 private:
  mutable SpinLock lock_;
  Stats stats_ ABSL_GUARDED_BY(lock_);
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_BASE_COUNTERS_H_
