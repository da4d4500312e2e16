#ifndef UNFRAG_LIB_CORE_TELEMETRY_STEP_FINDER_H_
#define UNFRAG_LIB_CORE_TELEMETRY_STEP_FINDER_H_

#include <algorithm>
#include <cstdint>

namespace unfrag::internal {

// Finds a job's steps, which frameworks do not mark, as the large swings in its number of live
// blocks. Unlike their bytes, that number is about the same for a small batch as for a large one.
class StepFinder {
 public:
  // `swing` is the largest that the job makes. True once a new step is well under way.
  bool Observe(uint64_t live_blocks, uint64_t swing) {
    const uint64_t large = std::max<uint64_t>(swing - swing / 4, 1);
    top_ = falling_ ? top_ : std::max(top_, live_blocks);
    if (!falling_ && top_ - live_blocks < large) return false;
    bottom_ = falling_ ? std::min(bottom_, live_blocks) : live_blocks;
    falling_ = live_blocks - bottom_ < large;
    if (!falling_) top_ = live_blocks;
    return !falling_;
  }

  // The latest trough.
  uint64_t bottom() const { return bottom_; }
  // How far the number has fallen in the present step.
  uint64_t fall() const { return falling_ ? top_ - bottom_ : 0; }

 private:
  bool falling_ = false;
  uint64_t top_ = 0;
  uint64_t bottom_ = 0;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_TELEMETRY_STEP_FINDER_H_
