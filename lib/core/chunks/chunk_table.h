#ifndef UNFRAG_LIB_CORE_CHUNKS_CHUNK_TABLE_H_
#define UNFRAG_LIB_CORE_CHUNKS_CHUNK_TABLE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/inlined_vector.h"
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
  std::optional<Address> origin;  // Its first home, for as long as it is still mapped there.
  absl::InlinedVector<Address, 2> aliases;
  Pending pending;  // While spare. At home, the free spans over it keep this.
};

// A mapping that is not its chunk's home. It can become the home with no driver call.
struct Alias {
  Chunk* chunk = nullptr;
  Pending users;  // The work that may still reach the chunk through this address.
  bool accessible = false;
  uint64_t serial = 0;  // Later aliases have higher ones.
};

// Which chunk is mapped where. Pure bookkeeping.
class ChunkTable {
 public:
  explicit ChunkTable(Counters& counters) : counters_(counters) {}

  const std::map<uint64_t, Chunk>& chunks() const { return chunks_; }
  const absl::btree_map<uint64_t, Chunk*>& spares() const { return spares_; }
  const absl::btree_map<Address, Chunk*>& homes() const { return homes_; }
  const absl::btree_map<Address, Alias>& aliases() const { return aliases_; }

  // Appends the chunks whose homes are in `range`, by address.
  void ListHomes(Range range, std::vector<Chunk*>& chunks) const;

  // A chunk enters and leaves spare and unmapped.
  Chunk* Add(Handle handle, ChunkKind kind);
  void Remove(Chunk* chunk);

  // A mapping enters and leaves as an alias.
  void AddAlias(Address address, Chunk* chunk);
  void MarkAccessible(Address alias) { aliases_.at(alias).accessible = true; }
  void RemoveAlias(Address address);

  // Turns the alias of a spare chunk into its home. Returns the work that came with the chunk.
  Pending MoveIn(Address alias);
  // Turns every home in `range` into an alias, and its chunk into a spare that carries `pending`.
  void MoveOut(Range range, const Pending& pending);

  absl::Status Audit() const;

 private:
  Counters& counters_;
  uint64_t last_serial_ = 0;
  uint64_t last_alias_ = 0;
  std::map<uint64_t, Chunk> chunks_;
  absl::btree_map<uint64_t, Chunk*> spares_;
  absl::btree_map<Address, Chunk*> homes_;
  absl::btree_map<Address, Alias> aliases_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_CHUNKS_CHUNK_TABLE_H_
