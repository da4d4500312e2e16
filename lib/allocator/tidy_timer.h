#ifndef UNFRAG_LIB_ALLOCATOR_TIDY_TIMER_H_
#define UNFRAG_LIB_ALLOCATOR_TIDY_TIMER_H_

#include <cstdint>

#include "lib/base/pending.h"
#include "lib/base/units.h"

namespace unfrag::internal {

// Says when enough has been freed to be worth a fence, which costs about a hundred hits.
class TidyTimer {
 public:
  void CountFree(Bytes size, const Pending& pending) {
    freed_ += size;
    // Memory that even its owner must wait for gains most from an early fence.
    frees_ += pending.owner_ready ? 1 : kFrees;
  }

  // Says yes once, and starts over.
  bool TakeTurn() {
    if (freed_ < bytes_due_ || frees_ < frees_due_) [[likely]]
      return false;
    freed_ = Bytes();
    frees_ = 0;
    return true;
  }

  void MakeDue() {
    freed_ += kBytes;
    frees_ += kFrees;
  }

  // While there may be memory to give back, any free of a chunk's worth is worth a look.
  void SetWatchful(bool watchful) {
    bytes_due_ = watchful ? MiB(2) : kBytes;
    frees_due_ = watchful ? 0 : kFrees;
  }

 private:
  static constexpr Bytes kBytes = MiB(256);
  static constexpr uint64_t kFrees = 1024;

  Bytes freed_;
  uint64_t frees_ = 0;
  Bytes bytes_due_ = kBytes;
  uint64_t frees_due_ = kFrees;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_TIDY_TIMER_H_
