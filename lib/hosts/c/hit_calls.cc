// The C calls for interpreters, which must know when a call may wait.

#include "lib/core/allocator/core.h"
#include "lib/hosts/c/boundary.h"

namespace unfrag::c_abi {

#pragma GCC visibility push(default)
extern "C" {

unfrag_status unfrag_try_allocate(unfrag_allocator* allocator, size_t bytes, unfrag_stream stream,
                                  void** block) {
  return CallInto(allocator, block, [&](Allocator& self) -> absl::StatusOr<void*> {
    internal::Core& core = *internal::Core::Of(self);
    if (bytes == 0 || internal::Bytes(bytes) > internal::kMaxBytes || core.forked()) return nullptr;
    return core.heap().TryAllocate(bytes, stream);
  });
}

unfrag_status unfrag_free_notifying(unfrag_allocator* allocator, void* block,
                                    void (*before_waiting)(void* context), void* context) {
  return Call(allocator, [&](Allocator& self) {
    if (before_waiting == nullptr) return NullError("callback");
    internal::Core& core = *internal::Core::Of(self);
    if (block == nullptr || core.forked()) return absl::OkStatus();
    internal::MaintenanceDue due;
    const bool freed = core.heap().TryFree(internal::Address(block), std::nullopt, due);
    if (freed && !due.any()) return absl::OkStatus();
    before_waiting(context);
    if (!freed) return self.Free(block);
    core.Maintain(due);
    return absl::OkStatus();
  });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace unfrag::c_abi
