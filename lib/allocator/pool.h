#ifndef UNFRAG_LIB_ALLOCATOR_POOL_H_
#define UNFRAG_LIB_ALLOCATOR_POOL_H_

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "lib/space/arena.h"
#include "unfrag/types.h"

namespace unfrag::internal {

// A set of blocks with its own addresses and rules.
struct Pool {
  enum class Purpose {
    kGeneral,
    kGrowableBuffer,  // One block at the start of one region.
    kDedicatedBlock,  // One block in one chunk.
  };
  // Blocks up to this size have an arena of their own, so that they pin no large chunk.
  static constexpr Bytes kLargestSmallBlock = MiB(1);

  Pool(PoolId id, std::string name, Purpose purpose, ChunkKind small_kind, ChunkKind large_kind,
       SpanStore& spans)
      : id(id),
        name(std::move(name)),
        purpose(purpose),
        small(id, small_kind, spans),
        large(id, large_kind, spans) {}

  Arena& ArenaFor(Bytes size) { return size <= kLargestSmallBlock ? small : large; }
  std::array<Arena*, 2> arenas() { return {&large, &small}; }

  bool pinned() const {
    return address_pins + registrations + captures > 0 || graph_token.use_count() > 1;
  }
  // Whether its free chunks may be moved or released.
  bool lends() const { return !pinned() && !asleep; }
  bool dead() const {
    return released && !pinned() && small.live_bytes().empty() && large.live_bytes().empty();
  }

  absl::Status CheckAwake() const {
    if (!asleep) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat("pool ", static_cast<uint64_t>(id), " is asleep: wake it first"));
  }

  const PoolId id;
  const std::string name;
  const Purpose purpose;
  bool released = false;
  bool asleep = false;
  int address_pins = 0;
  int registrations = 0;
  int captures = 0;
  // Each graph with memory from this pool holds a copy.
  const std::shared_ptr<void> graph_token = std::make_shared<char>();
  absl::flat_hash_set<uint64_t> tied_captures;
  Arena small;
  Arena large;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_POOL_H_
