// What the memory is doing, as of the last poll.

#ifndef UNFRAG_LIB_CORE_ALLOCATOR_USAGE_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_USAGE_H_

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "lib/core/allocator/parts.h"
#include "lib/core/chunks/chunk_table.h"

namespace unfrag::internal {

// The whole free chunks of the pools that lend them, and the spares.
struct FreeChunks {
  Bytes all() const { return pending + idle; }

  Bytes pending;
  Bytes idle;
  absl::btree_map<ChunkKind, Bytes> by_kind;  // Those that can move.
  Bytes longest_run;                          // Of free bytes, in the default pool.
};
// What `viewer` may use at once counts as idle.
FreeChunks CountFreeChunks(Heap& heap, const ChunkTable& table, Location location,
                           StreamId viewer = StreamId::kNone);

// Shows the public Policy the figures, and makes maintenance as eager as its answer needs.
Marks AskPolicy(const Parts& parts, const FootprintPolicy& policy, Bytes held,
                uint64_t request_bytes = 0, Bytes blocked = {});

Stats ReadStats(const Parts& parts);
Usage CountUsage(const Parts& parts, const ChunkTable& table, const Driver::MemoryInfo& memory,
                 const FootprintPolicy& policy, StreamId viewer);
std::vector<Snapshot::Pool> DescribePools(const Parts& parts, const ChunkTable& table);
// Whether the heap, the table and the counters are each sound, and agree.
absl::Status AuditParts(const Parts& parts, const ChunkTable& table);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_USAGE_H_
