#ifndef UNFRAG_LIB_CORE_HEAP_POOL_H_
#define UNFRAG_LIB_CORE_HEAP_POOL_H_

#include <cstdint>
#include <list>
#include <memory>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "lib/core/policy/tuning.h"
#include "lib/core/space/arena.h"
#include "unfrag/types.h"

namespace unfrag::internal {

// A pool's arenas, and what may be done with their memory.
struct PoolRules {
  enum class Purpose {
    kGeneral,
    kGrowableBuffer,  // One block at the start of one region.
    kDedicatedBlock,  // One block in one chunk.
  };

  bool has_graphs() const { return captures > 0 || !graphs.expired(); }
  bool pinned() const { return address_pins + registrations > 0 || has_graphs(); }
  // Whether its free chunks may be moved or released.
  bool lends() const { return !pinned() && !asleep; }
  ArenaRef ArenaFor(Bytes size) const { return arenas[size <= kLargestSmallBlock ? 1 : 0]; }
  absl::Status CheckAwake() const {
    if (!asleep) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat("pool ", static_cast<uint64_t>(id), " is asleep: wake it first"));
  }

  PoolId id = PoolId::kDefault;
  std::string name;
  Purpose purpose = Purpose::kGeneral;
  // For large blocks, for small ones, and then any for regrowth or on the host.
  absl::InlinedVector<ArenaRef, 4> arenas;
  bool released = false;
  bool asleep = false;
  bool captured = false;  // A graph has had memory from it.
  int address_pins = 0;
  int registrations = 0;
  int captures = 0;
  int overflowed_blocks = 0;
  std::weak_ptr<void> graphs;  // Each graph with memory from this pool holds the token.
};

// An arena, with what the heap keeps about it.
struct PoolArena : Arena {
  PoolArena(PoolId pool, ChunkKind kind, size_t index) : Arena(pool, kind), index(index) {}

  Bytes bytes_per_poll;  // While contended.
  const size_t index;    // In its pool.
  bool listed = false;   // Among the arenas that a miss looks at.
};

// A set of blocks with its own addresses and rules.
struct Pool : PoolRules {
  PoolArena& AddArena(ChunkKind kind) {
    arenas.push_back(owned.emplace_back(id, kind, arenas.size()).ref());
    return owned.back();
  }
  bool dead() const {
    return released && !pinned() &&
           absl::c_all_of(owned, [](const Arena& arena) { return arena.live_bytes().empty(); });
  }

  PoolArena* small = nullptr;  // Where hits look.
  PoolArena* large = nullptr;
  PoolArena* regrowth = nullptr;  // For large blocks too, once a job trims in every step.
  std::list<PoolArena> owned;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_HEAP_POOL_H_
