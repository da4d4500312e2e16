// Giving chunks, mappings and addresses back to the driver. All of it acts only on memory whose
// work the host has seen end (rule 28), and none of it may run during a capture.

#ifndef UNFRAG_LIB_ALLOCATOR_RELEASE_H_
#define UNFRAG_LIB_ALLOCATOR_RELEASE_H_

#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "lib/allocator/engine.h"
#include "lib/compaction/donors.h"

namespace unfrag::internal {

// Releases free chunks until at most `keep` bytes are held. Those that could serve as `spared`
// stay.
absl::Status ReleaseChunks(Engine& engine, Bytes keep, std::optional<ChunkKind> spared = {})
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

// Releases as many of these spares as the driver allows.
absl::Status ReleaseSpares(Engine& engine, const std::vector<Chunk*>& chunks)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

// Unmaps idle aliases, the oldest first, until `keep` are left.
absl::Status RetireAliases(Engine& engine, const Progress& done, size_t keep)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

// Frees the regions in which no chunk is at home.
absl::Status ReleaseRegions(Engine& engine, const Progress& done)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

// The same, after moving free chunks out of the way. For when addresses have run out.
absl::Status ReclaimAddresses(Engine& engine, const Progress& done)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

// A dead pool's chunks become spares, and its addresses are freed.
absl::Status RemoveDeadPools(Engine& engine, const Progress& done)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_RELEASE_H_
