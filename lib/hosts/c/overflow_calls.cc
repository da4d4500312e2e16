// The C calls on overflow into host memory.

#include "lib/core/allocator/overflow.h"
#include "lib/hosts/c/boundary.h"

namespace unfrag::c_abi {

#pragma GCC visibility push(default)
extern "C" {

void unfrag_begin_no_overflow() { ++internal::overflow_suspensions; }

unfrag_status unfrag_end_no_overflow() {
  return Guard([] {
    int open = internal::overflow_suspensions;
    while (open > 0 && !internal::overflow_suspensions.compare_exchange_weak(open, open - 1)) {
    }
    return open > 0 ? absl::OkStatus()
                    : absl::FailedPreconditionError("call unfrag_begin_no_overflow first");
  });
}

const uint64_t* unfrag_overflow_count() { return &internal::overflows_in_process; }

unfrag_status unfrag_watch_overflow(unfrag_allocator* allocator, const void* block,
                                    unfrag_overflow_notice* notice) {
  return Call(allocator, [&](Allocator& self) {
    const absl::StatusOr<Block> found = self.FindBlock(block);
    if (!found.ok()) return found.status();
    const std::lock_guard lock(allocator->watch_mutex);
    const char* warning = allocator->watch.Observe(*found, self.GetStats(), self.device());
    return WriteStruct({sizeof *notice, warning, allocator->watch.watching()}, notice);
  });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace unfrag::c_abi
