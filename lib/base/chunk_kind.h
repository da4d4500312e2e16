#ifndef UNFRAG_LIB_BASE_CHUNK_KIND_H_
#define UNFRAG_LIB_BASE_CHUNK_KIND_H_

#include <cstdint>

#include "lib/base/units.h"

namespace unfrag::internal {

// The driver's name for a physical allocation.
enum class Handle : uint64_t {};

// Chunks of one size are interchangeable, unless they are dedicated to one block.
struct ChunkKind {
  bool Accepts(ChunkKind other) const {
    return !dedicated && !other.dedicated && size == other.size;
  }

  Bytes size;
  bool dedicated = false;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_BASE_CHUNK_KIND_H_
