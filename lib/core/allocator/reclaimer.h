#ifndef UNFRAG_LIB_CORE_ALLOCATOR_RECLAIMER_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_RECLAIMER_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "lib/core/allocator/parts.h"
#include "lib/core/chunks/chunk_store.h"

namespace unfrag::internal {

// Gives chunks, mappings and addresses back to the driver. It acts only on memory whose work the
// host has seen end (rule 28), and must not run during a capture.
class Reclaimer {
 public:
  Reclaimer(const Parts& parts, ChunkStore& chunks) : parts_(parts), chunks_(chunks) {}

  // Releases free chunks until at most `keep` bytes are held in that location.
  absl::Status ReleaseChunks(
      Bytes keep, Location location = Location::kDevice,
      absl::FunctionRef<bool(ChunkKind)> among = [](ChunkKind) { return true; });
  // Releases as many of these spares as the driver allows.
  absl::Status ReleaseSpares(const std::vector<const Chunk*>& chunks);
  // Unmaps idle aliases, the oldest first, until `keep` are left.
  absl::Status RetireAliases(const StreamProgress& progress, size_t keep);
  // Frees the regions in which no chunk is at home.
  absl::Status ReleaseRegions(const StreamProgress& progress);
  // The same, after moving free chunks out of the way. For when addresses have run out.
  absl::Status ReclaimAddresses(const StreamProgress& progress);
  // The chunks of dead pools become spares, and their addresses are freed.
  absl::Status RemoveDeadPools(const std::vector<ListedArena>& arenas,
                               const StreamProgress& progress);

  // Follows the heap's eviction: the chunks become spares, and their mappings aliases.
  void MoveOut(const std::vector<Extent>& evicted, StreamId stream = StreamId::kNone);

 private:
  void AbandonEmptyRegions(ArenaRef arena, const StreamProgress& progress);

  const Parts& parts_;
  ChunkStore& chunks_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_RECLAIMER_H_
