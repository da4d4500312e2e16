#ifndef UNFRAG_LIB_CORE_ALLOCATOR_SETTLER_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_SETTLER_H_

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "lib/core/allocator/captures.h"
#include "lib/core/allocator/parts.h"
#include "lib/core/chunks/chunk_store.h"

namespace unfrag::internal {

// Finds out what queued work has ended, and settles the free memory that waited for it. This is the
// only way by which memory becomes anyone's.
class Settler {
 public:
  enum class Settling {
    kByRule,      // As Options::reuse allows.
    kForGraph,    // The same, for a graph's pool, which takes only settled chunks.
    kEverything,  // For giving memory back.
    kAfterWait,   // The same, where the host has just waited, and so needs no fence.
  };

  Settler(Parts& parts, ChunkStore& chunks, Captures& captures)
      : parts_(parts), chunks_(chunks), captures_(captures) {}

  // Only fences the streams, and finds out how far they have come.
  absl::StatusOr<StreamProgress> Fence(StreamId viewer = StreamId::kNone,
                                       Settling settling = Settling::kByRule);
  // Also ends exports, settles, removes dead pools and retires aliases. Never waits.
  absl::StatusOr<StreamProgress> Poll(StreamId viewer = StreamId::kNone,
                                      Settling settling = Settling::kByRule);
  // Waits for all work on the device, known or not. Refused during a capture, which it would break.
  absl::Status WaitForDevice();
  // Waits for whatever may hold free memory back, and then keeps none with its stream. It is what a
  // framework's own allocator does to empty its cache.
  absl::StatusOr<StreamProgress> WaitAndFlush(StreamId viewer);
  // The same, where the last step was WaitForDevice.
  absl::StatusOr<StreamProgress> Flush(StreamId viewer);

 private:
  bool WantedElsewhere(StreamId viewer);
  void Settle(absl::Span<const ListedArena> arenas, const StreamProgress& progress, StreamId viewer,
              Settling settling);
  absl::Status AwaitDepartingGraphs();
  void NoteHostWait();

  Parts& parts_;
  ChunkStore& chunks_;
  Captures& captures_;
  Tick device_waited_through_ = 0;
  absl::flat_hash_set<PoolId> awaited_in_vain_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_SETTLER_H_
