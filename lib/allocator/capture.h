#ifndef UNFRAG_LIB_ALLOCATOR_CAPTURE_H_
#define UNFRAG_LIB_ALLOCATOR_CAPTURE_H_

#include "absl/status/statusor.h"
#include "lib/allocator/engine.h"

namespace unfrag::internal {

absl::Status AnnounceCapture(Engine& engine, Stream stream, PoolId pool_id)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);
absl::Status AnnounceCaptureEnd(Engine& engine, Stream stream)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

// The pool for an allocation on an attached stream that asked for `wanted`. If the stream is
// capturing, that pool is now pinned by the graph.
absl::StatusOr<PoolId> RouteCapture(Engine& engine, Stream stream, PoolId wanted)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

// For memory that no graph could pin.
absl::Status RefuseCapture(const Engine& engine, Stream stream, const char* action)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_CAPTURE_H_
