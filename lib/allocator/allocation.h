// Allocation in full. Allocator::Allocate has a short cut for the common case.

#ifndef UNFRAG_LIB_ALLOCATOR_ALLOCATION_H_
#define UNFRAG_LIB_ALLOCATOR_ALLOCATION_H_

#include <optional>

#include "absl/status/statusor.h"
#include "lib/allocator/engine.h"
#include "lib/allocator/miss.h"
#include "lib/allocator/stream_hold.h"

namespace unfrag::internal {

// With no stream, the block is ready for any.
absl::StatusOr<void*> AllocateBlock(Engine& engine, size_t bytes, std::optional<Stream> stream,
                                    const AllocateOptions& options);

absl::Status AllocateBlockAt(Engine& engine, Address address, size_t bytes, Stream stream,
                             PoolId pool);

absl::Status ReserveAhead(Engine& engine, Bytes bytes);

// Enters a served block in the books.
void AdmitBlock(Engine& engine, Served served, uint64_t bytes, StreamHold& owner, const char* tag,
                uint8_t flags = 0) ABSL_LOCKS_EXCLUDED(engine.hot);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_ALLOCATION_H_
