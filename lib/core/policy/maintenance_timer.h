#ifndef UNFRAG_LIB_CORE_POLICY_MAINTENANCE_TIMER_H_
#define UNFRAG_LIB_CORE_POLICY_MAINTENANCE_TIMER_H_

#include <cstdint>
#include <utility>

#include "lib/core/base/pending.h"
#include "lib/core/policy/tuning.h"
#include "unfrag/types.h"

namespace unfrag::internal {

// What a free should see to, once it has let go of the heap.
struct MaintenanceDue {
  bool any() const { return all || !fence.empty(); }

  bool all = false;
  StreamSet fence;
};

// Says when enough has been freed to be worth driver calls.
class MaintenanceTimer {
 public:
  void CountFree(Bytes size, const Pending& pending) {
    freed_ += size;
    ++frees_;
    if (pending.owner_ready) [[likely]]
      return;
    shared_ += size;
    sharers_ |= pending.streams;
  }

  MaintenanceDue TakeDue() {
    MaintenanceDue due = {.all = (frees_ >= frees_due_ && freed_ >= bytes_due_) ||
                                 freed_ >= longest_gap_};
    if (!due.all && shared_ < kSharedBytesPerFence) [[likely]]
      return due;
    shared_ = Bytes();
    due.fence = std::exchange(sharers_, {});
    if (due.all) {
      freed_earlier_ += std::exchange(freed_, Bytes());
      frees_ = 0;
    }
    return due;
  }

  void MakeDue() {
    freed_ += kBytesPerMaintenance;
    frees_ += kFreesPerMaintenance;
  }

  Bytes all_freed() const { return freed_earlier_ + freed_; }
  void SetLongestGap(Bytes bytes) { longest_gap_ = bytes; }

  void SetEager(bool eager) {
    bytes_due_ = eager ? kBytesPerEagerMaintenance : kBytesPerMaintenance;
    frees_due_ = eager ? 0 : kFreesPerMaintenance;
  }

 private:
  Bytes freed_;
  uint64_t frees_ = 0;
  Bytes shared_;
  StreamSet sharers_;
  Bytes bytes_due_ = kBytesPerMaintenance;
  uint64_t frees_due_ = kFreesPerMaintenance;
  Bytes longest_gap_{kUnlimited};
  Bytes freed_earlier_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_POLICY_MAINTENANCE_TIMER_H_
