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
#include "lib/core/base/counters.h"
#include "lib/core/base/pending.h"
#include "lib/core/base/units.h"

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
  bool accessible = false;
  uint64_t serial = 0;  // Later aliases have higher ones.
};

// Which chunk is mapped where. Pure bookkeeping, and the only writer of a chunk's state.
class ChunkTable {
 public:
  explicit ChunkTable(Counters& counters) : counters_(counters) {}

  const std::map<uint64_t, Chunk>& chunks() const { return chunks_; }
  const absl::btree_map<uint64_t, const Chunk*>& spares() const { return spares_; }
  const absl::btree_map<Address, const Chunk*>& homes() const { return homes_; }
  const absl::btree_map<Address, Alias>& aliases() const { return aliases_; }

  uint64_t next_serial() const { return last_serial_ + 1; }
  Bytes held(Location location) const { return held_[static_cast<size_t>(location)]; }

  // Appends the chunks whose homes are in `range`, by address.
  void ListHomes(Range range, std::vector<const Chunk*>& chunks) const;

  // A chunk enters and leaves spare and unmapped.
  const Chunk* Add(Handle handle, ChunkKind kind);
  void Remove(const Chunk* chunk);

  // A mapping enters and leaves as an alias.
  void AddAlias(Address address, const Chunk* chunk, Tick mapped);
  void MarkAccessible(Address alias) { aliases_.at(alias).accessible = true; }
  void RemoveAlias(Address address);

  // Turns the alias of a spare chunk into its home. Returns the work that came with the chunk.
  Pending MoveIn(Address address);
  // Turns every home in `range` into an alias, and its chunk into a spare that carries `pending`.
  void MoveOut(Range range, const Pending& pending, Tick vacated = kEndOfTime);
  void ReviseSpares(absl::FunctionRef<Pending(const Chunk&)> revise);

  absl::Status Audit() const;

 private:
  static Chunk& Writable(const Chunk* chunk) { return const_cast<Chunk&>(*chunk); }
  void Count(ChunkKind kind, int change);

  Counters& counters_;
  std::array<Bytes, 2> held_;
  uint64_t last_serial_ = 0;
  uint64_t last_alias_ = 0;
  std::map<uint64_t, Chunk> chunks_;
  absl::btree_map<uint64_t, const Chunk*> spares_;
  absl::btree_map<Address, const Chunk*> homes_;
  absl::btree_map<Address, Alias> aliases_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_CHUNKS_CHUNK_TABLE_H_
