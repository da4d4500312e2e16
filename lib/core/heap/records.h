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
#include "lib/core/policy/maintenance_timer.h"
#include "lib/core/space/span.h"
#include "lib/core/space/vacancy.h"

namespace unfrag::internal {

using StreamList = absl::InlinedVector<StreamId, 2>;

// What a block needs of its addresses.
struct Shape {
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

struct BlockState {
  bool Has(Span::Flag flag) const { return (flags & flag) != 0; }

  ArenaRef arena;
  Range range;
  uint64_t requested = 0;
  Pending pending;
  uint8_t flags = 0;
  StreamList raw_users;  // Without the owner.
};

// What is left to do after a free, outside the heap's lock.
struct Freed {
  StreamList held_streams;
  MaintenanceDue due;
  std::shared_ptr<void> saved;
};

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
  // Of the pending spans, only those that one stream may use, or that none may yet.
  std::optional<StreamId> usable_by;
  bool blocked_only = false;
  // Stops once it has `most` spans from a lane, with `enough` in whole chunks.
  size_t most = SIZE_MAX;
  Bytes enough;
  Bytes least_hole;  // If there are more holes than `most`; each region's last is always copied.
};

// A copy of any span, for reports.
struct SpanRecord {
  Range range;
  Span::State state = Span::State::kHole;
  Pending pending;
  uint64_t requested = 0;  // The rest only if live.
  bool exported = false;
  std::string tag;
  std::shared_ptr<void> saved;
};

struct RegionRecord {
  // Those that are no part of a hole.
  std::vector<Address> BackedSlots() const {
    std::vector<Address> backed;
    const Bytes slot = arena.chunk_size();
    for (const SpanRecord& span : spans) {
      if (span.state == Span::State::kHole) continue;
      for (Address at = span.range.begin.RoundUp(slot); at < span.range.end; at += slot)
        backed.push_back(at);
    }
    return backed;
  }

  ArenaRef arena;
  Range slots;
  std::vector<SpanRecord> spans;  // They tile it.
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_HEAP_RECORDS_H_
