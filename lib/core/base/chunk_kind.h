#ifndef UNFRAG_LIB_CORE_BASE_CHUNK_KIND_H_
#define UNFRAG_LIB_CORE_BASE_CHUNK_KIND_H_

#include <cstdint>

#include "lib/core/base/units.h"

namespace unfrag::internal {

// The driver's name for a physical allocation.
enum class Handle : uint64_t {};

enum class Location : uint8_t { kDevice, kHost };

// Chunks of one kind are interchangeable, unless they are dedicated to one block.
struct ChunkKind {
  bool Accepts(ChunkKind other) const { return !dedicated && *this == other; }
  bool on_host() const { return location == Location::kHost; }
  // NOLINTNEXTLINE(modernize-use-nullptr): a false alarm.
  friend auto operator<=>(ChunkKind, ChunkKind) = default;

  Bytes size;
  Location location = Location::kDevice;
  bool dedicated = false;
  // Small and large blocks do not share chunks, or each would keep undoing the layout of the other.
  bool small_blocks = false;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_BASE_CHUNK_KIND_H_
