#ifndef UNFRAG_LIB_ALLOCATOR_MISS_H_
#define UNFRAG_LIB_ALLOCATOR_MISS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "lib/allocator/engine.h"
#include "lib/allocator/request.h"

namespace unfrag::internal {

// A live span that is not yet in the books, and the arena that it came from.
struct Served {
  Span* block = nullptr;
  Arena* arena = nullptr;
  bool waited = false;  // Its stream did, or the host where streams may not.
};

// Does all that can be done for a request, from the cheapest step to the dearest.
absl::StatusOr<Served> ServeMiss(Engine& engine, const Request& request)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

// Counts and explains a failure. `detail` is what the driver said, if anything.
absl::Status OutOfMemory(Engine& engine, uint64_t bytes, StreamId stream = StreamId::kNone,
                         const absl::Status& detail = {})
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_MISS_H_
