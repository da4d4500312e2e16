#ifndef UNFRAG_LIB_ALLOCATOR_REQUEST_H_
#define UNFRAG_LIB_ALLOCATOR_REQUEST_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "lib/allocator/pool.h"

namespace unfrag::internal {

// What a miss must provide.
struct Request {
  // Whether the allocator chooses the address.
  bool anywhere() const { return !at && slots.empty(); }

  Pool* pool = nullptr;
  Arena* arena = nullptr;
  uint64_t bytes = 0;  // As the host asked.
  Bytes size;
  Bytes alignment = kBlockStep;
  StreamId stream = StreamId::kNone;  // With none, memory that is ready for any stream.
  std::optional<Address> at;          // Where the block must start.
  std::vector<Address> slots;         // Instead of a block: slots of a sleeping arena to back.
  bool prefer_growth = false;         // Whatever the policy says.
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_REQUEST_H_
