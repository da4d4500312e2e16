// The values that pass in and out of the heap.

#ifndef UNFRAG_LIB_CORE_HEAP_RECORDS_H_
#define UNFRAG_LIB_CORE_HEAP_RECORDS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "lib/core/heap/pool.h"
#include "lib/core/policy/footprint_policy.h"
#include "lib/core/policy/maintenance_timer.h"
#include "lib/core/space/span.h"
#include "lib/core/space/vacancy.h"

namespace unfrag::internal {

using StreamList = absl::InlinedVector<StreamId, 2>;

// What a block needs of its addresses.
struct Shape {
  // Any free span of this size can hold it.
  Bytes padded() const { return size + alignment - kBlockStep; }

  Bytes size;
  Bytes alignment = kBlockStep;
  StreamId stream = StreamId::kNone;  // With none, memory that is ready for any stream.
};

// A live span that is not yet a block.
struct Taken {
  explicit operator bool() const { return span != nullptr; }
  // No other thread changes a live span's.
  Address address() const { return span->address; }

  ArenaRef arena;
  Span* span = nullptr;
};

struct NewBlock {
  uint64_t bytes = 0;  // As the host asked.
  StreamId owner = StreamId::kNone;
  uint8_t flags = 0;
  const char* tag = nullptr;
};

// What few blocks have, and so no span has room for.
struct Extras {
  std::string tag;
  StreamList raw_users;  // Without the owner. Each is held in the StreamTracker.
  int exports = 0;
  bool awaits_exports = false;  // Freed, and kept only for its importers.
  std::shared_ptr<void> saved;  // Its contents, while it sleeps.
};

// A copy of any span.
struct SpanRecord {
  bool live() const { return state == Span::State::kLive; }
  bool Has(Span::Flag flag) const { return (flags & flag) != 0; }

  ArenaRef arena;
  Range range;
  Span::State state = Span::State::kHole;
  Pending pending;
  bool starts_region = false;
  uint64_t requested = 0;  // The rest only if live.
  uint8_t flags = 0;
  Extras extras;
};

// What is left to do after a free, outside the heap's lock.
struct Freed {
  StreamList held_streams;
  MaintenanceDue due;
  std::shared_ptr<void> saved;
};

// Why allocations take the path of a miss, and so wait for their turn.
enum class Diversion : uint8_t { kCapture, kContestedMiss, kReserveIsShort };

// An arena that may have pending spans, or free chunks to lend.
struct ListedArena {
  ArenaRef arena;
  bool lends = false;
  bool dead = false;  // Its pool is released, unpinned and empty.
  bool has_graphs = false;
  bool deleted = false;  // Its pool is released, and never served a graph.
};

struct ArenaFigures {
  Bytes live;
  Bytes backed;
  Bytes reserved;
  Bytes settled;
  Bytes blocked;  // Free, and usable by no stream yet.
  Bytes own;      // Pending, and usable by the stream that was named.
  Tick oldest_tick = kEndOfTime;
  bool contended = false;
};

// Which of an arena's vacancies to copy.
struct Survey {
  std::optional<Bytes> pending;  // Free spans of each kind, from about this size up.
  std::optional<Bytes> settled;
  bool holes = false;
  bool neighbours = false;  // Also the free spans beside each.
  // Of the pending spans, only those that this stream may use. It can be Lanes::kNobody.
  std::optional<StreamId> usable_by;
  // Stops once it has `most` spans from a lane, with `enough` in whole chunks.
  size_t most = SIZE_MAX;
  Bytes enough;
  Bytes least_hole;  // If there are more holes than `most`; each region's last is always copied.
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_HEAP_RECORDS_H_
