#ifndef UNFRAG_LIB_CORE_ALLOCATOR_RECLAIMER_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_RECLAIMER_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "lib/core/allocator/parts.h"
#include "lib/core/chunks/chunk_store.h"

namespace unfrag::internal {

// The whole free chunks of the pools that lend them, and the spares.
struct FreeChunks {
  Bytes all() const { return pending + idle; }

  Bytes pending;
  Bytes idle;
  absl::btree_map<ChunkKind, Bytes> by_kind;  // Those that can move.
  Bytes longest_run;                          // Of free bytes, in the default pool.
};

// Gives chunks, mappings and addresses back to the driver. It acts only on memory whose work the
// host has seen end (rule 28), and must not run during a capture.
class Reclaimer {
 public:
  Reclaimer(Parts& parts, ChunkStore& chunks) : parts_(parts), chunks_(chunks) {}

  // What `viewer` may use at once counts as idle.
  FreeChunks CountFree(Location location, StreamId viewer = StreamId::kNone) const;
  // Releases free chunks until at most `keep` bytes are held in that location.
  absl::Status ReleaseChunks(
      Bytes keep, Location location = Location::kDevice,
      absl::FunctionRef<bool(ChunkKind)> among = [](ChunkKind) { return true; });
  // Releases as many of these spares as the driver allows.
  absl::Status ReleaseSpares(const std::vector<const Chunk*>& chunks);
  // Unmaps idle aliases, the oldest first, until `keep` are left.
  absl::Status RetireAliases(const StreamProgress& progress, size_t keep = 0);
  // Frees the regions in which no chunk is at home.
  absl::Status ReleaseRegions(const StreamProgress& progress);
  // The same, after moving free chunks out of the way. For when addresses have run out.
  absl::Status ReclaimAddresses(const StreamProgress& progress);
  // The chunks of dead pools become spares, and their addresses are freed.
  absl::Status RemoveDeadPools(absl::Span<const ListedArena> arenas,
                               const StreamProgress& progress);

  // Follows the heap's eviction: the chunks become spares, and their mappings aliases.
  std::vector<const Chunk*> MoveOut(const std::vector<Vacancy>& evicted,
                                    StreamId stream = StreamId::kNone);

 private:
  void AbandonEmptyRegions(ArenaRef arena, const StreamProgress& progress);

  Parts& parts_;
  ChunkStore& chunks_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_RECLAIMER_H_
