#ifndef UNFRAG_LIB_ALLOCATOR_TIDY_TIMER_H_
#define UNFRAG_LIB_ALLOCATOR_TIDY_TIMER_H_

#include <cstdint>
#include <utility>

#include "lib/base/pending.h"
#include "lib/base/units.h"

namespace unfrag::internal {

// What a free should see to, once it has let go of the books.
struct Chores {
  bool any() const { return tidy || !fence.empty(); }

  bool tidy = false;
  StreamSet fence;
};

// Says when enough has been freed to be worth driver calls, each of which costs dozens of hits.
class TidyTimer {
 public:
  void CountFree(Bytes size, const Pending& pending) {
    freed_ += size;
    ++frees_;
    if (pending.owner_ready) [[likely]]
      return;
    // Even its owner must wait for this memory, and a late fence would cover later work too.
    shared_ += size;
    sharers_ |= pending.streams;
  }

  Chores TakeChores() {
    Chores chores = {.tidy = freed_ >= bytes_due_ && frees_ >= frees_due_};
    if (!chores.tidy && shared_ < kSharedBytes) [[likely]]
      return chores;
    shared_ = Bytes();
    chores.fence = std::exchange(sharers_, {});
    if (chores.tidy) {
      freed_ = Bytes();
      frees_ = 0;
    }
    return chores;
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
  static constexpr uint64_t kFrees = 2048;
  static constexpr Bytes kSharedBytes = MiB(256);

  Bytes freed_;
  uint64_t frees_ = 0;
  Bytes shared_;
  StreamSet sharers_;
  Bytes bytes_due_ = kBytes;
  uint64_t frees_due_ = kFrees;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_TIDY_TIMER_H_
