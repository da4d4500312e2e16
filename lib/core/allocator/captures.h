#ifndef UNFRAG_LIB_CORE_ALLOCATOR_CAPTURES_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_CAPTURES_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "lib/core/allocator/parts.h"
#include "lib/core/compaction/backing_ranges.h"

namespace unfrag::internal {

// The graph captures that the host has announced.
class Captures {
 public:
  explicit Captures(const Parts& parts) : parts_(parts) {}

  bool any() const { return !captures_.empty(); }
  bool On(StreamId stream) const;

  // Returns the stream's id if it may begin a capture into the pool.
  absl::StatusOr<StreamId> Check(Stream stream, PoolId pool) const;
  void Begin(Stream stream, StreamId id, PoolId pool);
  absl::Status End(Stream stream);

  // The pool for an allocation on an attached stream that asked for `wanted`. If the stream is
  // capturing, that pool is now pinned by the graph.
  absl::StatusOr<PoolId> Route(Stream stream, PoolId wanted);
  // Whether that part of a pool was in use before its capture first allocated there. The graph
  // knows nothing of the work on it.
  bool PredatesCapture(PoolId pool, Range range) const;
  // For memory that no graph could pin.
  absl::Status Refuse(Stream stream, const char* action) const;

 private:
  struct Capture {
    Stream stream = nullptr;
    StreamId id = StreamId::kNone;
    PoolId pool = PoolId::kDefault;
  };

  void NoteOlderBlocks(PoolId pool);
  absl::StatusOr<CaptureInfo> Ask(Stream stream) const;
  absl::StatusOr<PoolId> AnnouncedPool(uint64_t capture) const;

  const Parts& parts_;
  std::vector<Capture> captures_;
  // The pools that the graph of each capture pins already.
  absl::flat_hash_set<std::pair<uint64_t, PoolId>> tied_;
  std::vector<std::pair<PoolId, BackingRanges>> older_blocks_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_CAPTURES_H_
