#ifndef UNFRAG_LIB_HOSTS_C_OVERFLOW_WATCH_H_
#define UNFRAG_LIB_HOSTS_C_OVERFLOW_WATCH_H_

#include <cstdint>
#include <string>

#include "unfrag/telemetry.h"

namespace unfrag::internal {

// Decides when a framework should warn of overflow: the first time, and once more if it persists.
// It needs to see allocations only from an overflow until overflow has proved rare.
class OverflowWatch {
 public:
  // Takes a new block, and the counters just after it was allocated. Returns a warning that lives
  // as long as the watch, or null.
  const char* Observe(const Block& block, const Stats& stats, int device);
  // Whether it wants to see the next block, even if that does not overflow.
  bool watching() const { return allocated_ > 0 && last_warning_.empty(); }

 private:
  // Bytes allocated stand for work done. These count from the overflow that began the watch.
  uint64_t allocated_ = 0;
  uint64_t slowed_ = 0;  // Those allocated while some block had overflowed.
  bool host_never_empty_ = true;
  std::string first_warning_;
  std::string last_warning_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_HOSTS_C_OVERFLOW_WATCH_H_
