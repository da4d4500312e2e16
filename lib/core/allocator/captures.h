#ifndef UNFRAG_LIB_CORE_ALLOCATOR_CAPTURES_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_CAPTURES_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/statusor.h"
#include "lib/core/allocator/parts.h"

namespace unfrag::internal {

// The captures that the program has announced, and the graphs that came of them.
class Captures {
 public:
  explicit Captures(Parts& parts) : parts_(parts) {}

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

  // A graph may touch any block that was live when it was captured, even after its free.
  Kept KeptMemory();
  // The same, with what the last launches of graphs that allocated nothing may still touch.
  Kept KeptMemory(const Progress& done);
  void NoteRelease(PoolId pool);
  bool AnyGraphLives();
  // Lets go of what was freed up to `tick`, as emptying a framework's own cache does.
  void Flush(Tick tick) { kept_.since = std::max(kept_.since, tick); }
  // Released pools that only graphs still pin. Those have most likely been destroyed.
  std::vector<PoolId> DepartingPools() const;

 private:
  struct Capture {
    Stream stream = nullptr;
    StreamId id = StreamId::kNone;
    PoolId pool = PoolId::kDefault;
    bool allocated = false;
  };

  std::vector<Range> BlocksInUse(PoolId pool) const;
  absl::StatusOr<CaptureInfo> Ask(Stream stream) const;
  absl::StatusOr<Capture*> FindAnnounced(uint64_t capture);

  Parts& parts_;
  std::vector<Capture> captures_;
  // For each pool that a capture's graph pins already, the blocks that it had before, by address.
  absl::btree_map<std::pair<PoolId, uint64_t>, std::vector<Range>> tied_;
  // For each pool of a capture, whether a graph allocated nothing, and so will not tell of its end.
  absl::btree_map<PoolId, bool> graph_pools_;
  Tick untied_release_ = 0;  // The last release of such a pool, until all work has passed it.
  Kept kept_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_CAPTURES_H_
