#ifndef UNFRAG_LIB_CORE_HEAP_HIT_STOPPER_H_
#define UNFRAG_LIB_CORE_HEAP_HIT_STOPPER_H_

#include <utility>

#include "lib/core/heap/heap.h"

namespace unfrag::internal {

// While it is on, every allocation takes the path of a miss, and so waits for its turn.
class HitStopper {
 public:
  explicit HitStopper(Heap& heap) : heap_(heap) {}
  ~HitStopper() { Set(false); }
  HitStopper(const HitStopper&) = delete;
  HitStopper& operator=(const HitStopper&) = delete;

  void Set(bool on) {
    if (std::exchange(on_, on) != on) heap_.Divert(on ? +1 : -1);
  }

 private:
  Heap& heap_;
  bool on_ = false;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_HEAP_HIT_STOPPER_H_
