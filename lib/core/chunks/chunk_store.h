#ifndef UNFRAG_LIB_CORE_CHUNKS_CHUNK_STORE_H_
#define UNFRAG_LIB_CORE_CHUNKS_CHUNK_STORE_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/core/base/locks.h"
#include "lib/core/chunks/chunk_table.h"
#include "lib/core/driver/capabilities.h"
#include "lib/core/driver/driver.h"

namespace unfrag::internal {

// Owns every chunk, mapping and reservation. Each method makes one change in the driver and the
// same change in the table, or neither, so the two agree after any failure. Not thread-safe.
class ChunkStore {
 public:
  ChunkStore(const Driver& driver, Granularities granularity, Synchronized<Stats>& counters)
      : driver_(driver),
        granularity_(granularity),
        counters_(counters),
        readers_{driver.ordinal()},
        table_(counters) {}
  ChunkStore(const ChunkStore&) = delete;
  ChunkStore& operator=(const ChunkStore&) = delete;

  ChunkTable& table() { return table_; }
  const ChunkTable& table() const { return table_; }
  Bytes held(Location location) const { return table_.held(location); }
  Bytes physical() const { return held(Location::kDevice); }

  // Learns, once, what chunks can be shared with. It takes a granule of free memory.
  absl::Status Probe();

  // Addresses with room for `preferred` bytes of slots, or failing that for fewer, down to `least`.
  absl::StatusOr<Range> Reserve(Bytes least, Bytes preferred, Bytes chunk_size);
  // Gives up a reservation whose aliases are idle. FreeAbandoned unmaps and frees it, and keeps it
  // for the next call if that fails.
  void Abandon(Range reservation) { abandoned_.push_back(reservation); }
  absl::Status FreeAbandoned();

  absl::StatusOr<const Chunk*> Create(ChunkKind kind);
  // Whether the driver has that much, which it may find by emptying caches of its own (rule 15).
  bool DriverCanGive(Bytes bytes);
  // For a spare chunk whose work is over. Unmaps its aliases first.
  absl::Status Release(const Chunk* chunk);

  // Adds an accessible alias.
  absl::Status Map(Address address, const Chunk* chunk, Tick now);
  // For an alias whose users are done (rule 28).
  absl::Status Unmap(Address alias);

  absl::Status AddPeer(int ordinal);

  // Gives everything back. All work must be over.
  void Clear();

 private:
  absl::StatusOr<Range> ReserveExactly(Bytes size, Bytes alignment);
  absl::Status Unreserve(Range reservation);
  void FreeUnused(Range reservation);
  absl::Status Grant(Range slot, absl::Span<const int> readers);

  const Driver& driver_;
  const Granularities granularity_;
  Synchronized<Stats>& counters_;
  std::optional<Sharing> sharing_;
  std::vector<int> readers_;  // This device, then its peers.
  ChunkTable table_;
  absl::btree_map<Address, Range> reservations_;
  std::vector<Range> abandoned_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_CHUNKS_CHUNK_STORE_H_
