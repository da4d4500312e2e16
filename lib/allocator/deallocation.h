// Freeing in full, and the uses that a free must wait for. Allocator::Free has a short cut for the
// common case.

#ifndef UNFRAG_LIB_ALLOCATOR_DEALLOCATION_H_
#define UNFRAG_LIB_ALLOCATOR_DEALLOCATION_H_

#include "absl/status/statusor.h"
#include "lib/allocator/engine.h"
#include "lib/allocator/stream_hold.h"

namespace unfrag::internal {

absl::Status RecordBlockUse(Engine& engine, Address address, StreamHold& user);

// In the order of the block's own stream.
absl::Status FreeBlock(Engine& engine, Address address);
// In the order of `stream` instead.
absl::Status FreeBlockOn(Engine& engine, Address address, Stream stream);
// After waiting for the device.
absl::Status FreeBlockSync(Engine& engine, Address address);

// What memory of `block` must wait for if it is given up now, in the order of `successor` or else
// of the block's own stream. Fences the raw streams among those.
absl::StatusOr<Pending> StampBlock(Engine& engine, const Span* block,
                                   const StreamHold* successor = nullptr)
    ABSL_LOCKS_EXCLUDED(engine.hot);

// Ends a stamped block's life, unless importers still have it.
void FinishBlock(Engine& engine, Span* block, const Pending& pending)
    ABSL_LOCKS_EXCLUDED(engine.slow, engine.hot);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_DEALLOCATION_H_
