// The C calls on overflow into host memory.

#include <algorithm>

#include "lib/core/allocator/core.h"
#include "lib/core/allocator/overflow.h"
#include "lib/core/base/status.h"
#include "lib/hosts/c/boundary.h"

namespace unfrag::c_abi {
namespace {

internal::Parts& PartsOf(Allocator& allocator) { return internal::Core::Of(allocator)->parts(); }

absl::StatusOr<uint64_t> SizeOfHostBlock(const Allocator& allocator, const void* address) {
  UNFRAG_ASSIGN(const Block block, allocator.FindBlock(address));
  if (!block.overflowed) return absl::InvalidArgumentError("the block is not in host memory");
  return block.bytes;
}

}  // namespace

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

uint64_t unfrag_overflow_cap(const unfrag_allocator* allocator) {
  if (allocator == nullptr || internal::overflow_suspensions > 0) return 0;
  return PartsOf(*allocator->object).options.overflow_bytes;
}

unfrag_status unfrag_begin_spill(unfrag_allocator* allocator, const void* block) {
  return Call(allocator, [&](Allocator& self) -> absl::Status {
    UNFRAG_ASSIGN(const uint64_t bytes, SizeOfHostBlock(self, block));
    {
      const auto stats = PartsOf(self).counters.Lock();
      stats->spilled_bytes += bytes;
      stats->spilled_live_bytes += bytes;
    }
    PartsOf(self).journal.Add(
        Event::Kind::kSpill, internal::Range::At(internal::Address(block), internal::Bytes(bytes)));
    return absl::OkStatus();
  });
}

unfrag_status unfrag_end_spill(unfrag_allocator* allocator, const void* block) {
  return Call(allocator, [&](Allocator& self) -> absl::Status {
    UNFRAG_ASSIGN(const uint64_t bytes, SizeOfHostBlock(self, block));
    const auto stats = PartsOf(self).counters.Lock();
    stats->spilled_live_bytes -= std::min(stats->spilled_live_bytes, bytes);
    return absl::OkStatus();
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
