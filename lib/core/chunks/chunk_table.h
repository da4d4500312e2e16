#ifndef UNFRAG_LIB_CORE_CHUNKS_CHUNK_TABLE_H_
#define UNFRAG_LIB_CORE_CHUNKS_CHUNK_TABLE_H_

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "lib/core/base/chunk_kind.h"
#include "lib/core/base/locks.h"
#include "lib/core/base/pending.h"
#include "lib/core/base/units.h"
#include "unfrag/telemetry.h"

namespace unfrag::internal {

// One physical allocation. Of all its mappings, only the one at its home is ever handed out. A
// chunk with no home is spare.
struct Chunk {
  uint64_t serial = 0;
  Handle handle{};
  ChunkKind kind;
  std::optional<Address> home;
  absl::InlinedVector<Address, 2> aliases;
  Pending pending;  // While spare. At home, the free spans over it keep this.
  Tick mapped = 0;  // When its home was.
};

// A mapping that is not its chunk's home. It can become the home with no driver call.
struct Alias {
  // Whether no work can reach the chunk through this address any more (rule 28).
  bool Idle(const StreamProgress& progress) const {
    if (progress.kept.Holds(users) && mapped <= progress.kept.captured) return false;
    // A program orders a stream after every other user of its memory before it allocates again.
    return progress.done.Covers(users) ||
           progress.known.Covers({.tick = vacated, .streams = users.streams});
  }

  const Chunk* chunk = nullptr;
  Pending users;  // The work that may still reach the chunk through this address.
  Tick mapped = 0;
  Tick vacated = kEndOfTime;  // When an allocation of the users' own stream took the chunk away.
  bool accessible = false;    // Not if its grant failed, and then its unmapping too.
};

// The homes or aliases in a range, for a loop that does not change them.
template <typename Map>
auto Within(const Map& map, Range range) {
  struct Entries {
    auto begin() const { return first; }
    auto end() const { return last; }

    decltype(map.begin()) first, last;
  };
  return Entries{map.lower_bound(range.begin), map.lower_bound(range.end)};
}

// Which chunk is mapped where. Pure bookkeeping, and the only writer of a chunk's state.
class ChunkTable {
 public:
  explicit ChunkTable(Synchronized<Stats>& counters) : counters_(counters) {}

  const std::map<uint64_t, Chunk>& chunks() const { return chunks_; }
  const absl::btree_map<uint64_t, const Chunk*>& spares() const { return spares_; }
  const absl::btree_map<Address, const Chunk*>& homes() const { return homes_; }
  const absl::btree_map<Address, Alias>& aliases() const { return aliases_; }

  uint64_t next_serial() const { return last_serial_ + 1; }
  Bytes held(Location location) const { return held_[static_cast<size_t>(location)]; }

  // A chunk enters and leaves spare and unmapped.
  const Chunk* Add(Handle handle, ChunkKind kind);
  void Remove(const Chunk* chunk);

  // A mapping enters and leaves as an alias.
  Alias& AddAlias(Address address, const Chunk* chunk, Tick mapped, bool accessible);
  void RemoveAlias(Address address);

  // Turns the alias of a spare chunk into its home. Returns the work that came with the chunk.
  Pending MoveIn(Address address);
  // Turns every home in `range` into an alias, and its chunk into a spare that carries `pending`.
  // Returns those chunks.
  std::vector<const Chunk*> MoveOut(Range range, const Pending& pending, Tick vacated = kEndOfTime);
  void ReviseSpares(absl::FunctionRef<Pending(const Chunk&)> revise);

  absl::Status Audit() const;

 private:
  static Chunk& Writable(const Chunk* chunk) { return const_cast<Chunk&>(*chunk); }
  void Count(ChunkKind kind, int change);

  Synchronized<Stats>& counters_;
  std::array<Bytes, 2> held_;
  uint64_t last_serial_ = 0;
  std::map<uint64_t, Chunk> chunks_;
  absl::btree_map<uint64_t, const Chunk*> spares_;
  absl::btree_map<Address, const Chunk*> homes_;
  absl::btree_map<Address, Alias> aliases_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_CHUNKS_CHUNK_TABLE_H_
