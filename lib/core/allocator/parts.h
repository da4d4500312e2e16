#ifndef UNFRAG_LIB_CORE_ALLOCATOR_PARTS_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_PARTS_H_

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "lib/core/allocator/evictors.h"
#include "lib/core/allocator/imports.h"
#include "lib/core/allocator/leases.h"
#include "lib/core/base/locks.h"
#include "lib/core/driver/capabilities.h"
#include "lib/core/driver/driver.h"
#include "lib/core/heap/heap.h"
#include "lib/core/policy/footprint_policy.h"
#include "lib/core/streams/stream_tracker.h"
#include "lib/core/telemetry/journal.h"
#include "unfrag/allocator.h"
#include "unfrag/options.h"

namespace unfrag::internal {

// The parts of an allocator that any thread may call: each is constant or has its own lock.
struct Parts {
  ChunkKind small_kind() const { return {.size = granularity.minimum, .small_blocks = true}; }
  ChunkKind large_kind() const {
    return {ChooseChunkSize(options, device_bytes).RoundUp(granularity.minimum)};
  }
  ChunkKind regrowth_kind() const {
    return KindUnlessChosen(large_kind().size * kChunksPerRegrowthChunk);
  }
  // Each buffer strands part of a chunk, and there may be thousands.
  ChunkKind growable_kind() const { return KindUnlessChosen(granularity.minimum); }
  ChunkKind KindUnlessChosen(Bytes size) const {
    return options.chunk_bytes == kAutomaticChunkBytes
               ? ChunkKind{size.RoundUp(granularity.minimum)}
               : large_kind();
  }

  ChunkKind host_kind() const { return {granularity.host, Location::kHost}; }
  // Also makes maintenance as eager as the answer needs.
  Marks Ask(const FootprintPolicy& policy, Bytes held, Bytes request = {}, Bytes blocked = {}) {
    const Marks marks = policy.Decide(heap.activity(), held, request, blocked);
    heap.MaintainEagerly(marks.maintain_eagerly);
    return marks;
  }
  Stats stats() {
    Stats all = *counters.Lock();
    heap.ReadCounters(all);
    return all;
  }

  const Options options;
  const Driver& driver;
  const Granularities granularity;
  const Bytes device_bytes;
  Synchronized<Stats> counters;  // Those that hits never change.
  StreamTracker streams{driver, options.reuse};
  Journal journal{streams, options.history_events};
  Heap heap{small_kind(), large_kind(), streams, journal};
  Synchronized<Leases> leases;
  Synchronized<Imports> imports{driver};
  Evictors evictors;
};

// Lasts through all the tries of one request.
struct Eviction {
  std::optional<Shortage> wanted;
  bool done_before = false;
};

// What a miss must provide.
struct Request : Shape {
  struct Anywhere {};
  // Instead of a block: slots of a sleeping arena to back.
  using Slots = std::vector<Address>;

  bool anywhere() const { return std::holds_alternative<Anywhere>(target); }

  PoolRules pool;
  ArenaRef arena;
  uint64_t bytes = 0;  // As the host asked.
  std::variant<Anywhere, Address, Slots> target;
  // If not null, a request that needs an eviction fails, and says so here.
  Eviction* eviction = nullptr;
  bool no_overflow = false;
  bool prefer_growth = false;  // Whatever the policy says.
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_PARTS_H_
