#ifndef UNFRAG_LIB_ALLOCATOR_RECALL_H_
#define UNFRAG_LIB_ALLOCATOR_RECALL_H_

#include "absl/status/statusor.h"
#include "lib/allocator/engine.h"
#include "lib/allocator/request.h"

namespace unfrag::internal {

// Gives a request the first free place that its arena's routine knows for it, with no driver call
// that manages memory. Returns a live span that is not yet in the books, or null.
absl::StatusOr<Span*> Recall(Engine& engine, const Request& request)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

// For a request that Recall could not serve. Blocks that lose their places may never settle, and
// strand more memory meanwhile than best fit would. That must not be what makes a job fail.
void LeaveRoutineIfRisky(Engine& engine, const Request& request, Bytes capacity)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_RECALL_H_
