#ifndef UNFRAG_LIB_COMPACTION_DONORS_H_
#define UNFRAG_LIB_COMPACTION_DONORS_H_

#include <optional>
#include <vector>

#include "lib/chunks/chunk_table.h"
#include "lib/space/arena.h"

namespace unfrag::internal {

// Whole free chunks that lie side by side in one free span.
struct Extent {
  Arena* arena = nullptr;
  Span* span = nullptr;
  Range range;
};

// The free chunks that one stream could take without waiting. Gathering them visits only free
// spans of a chunk or more, however many blocks are live.
class Donors {
 public:
  // With StreamId::kNone, only chunks whose work has ended. With no taker at all, any.
  Donors(const std::vector<Arena*>& arenas, const ChunkTable& table, ChunkKind kind,
         std::optional<StreamId> taker);

  const std::vector<Chunk*>& spares() const { return spares_; }
  const std::vector<Extent>& extents() const { return extents_; }  // By address.

  Bytes total() const { return total_; }
  Bytes TotalWithin(Range block) const;  // Counting those that it only touches.
  bool Offers(const Chunk& chunk) const;
  // The extent that holds `address`, or null.
  const Extent* ExtentAt(Address address) const;

 private:
  bool MayTake(const Pending& pending) const { return !taker_ || pending.UsableBy(*taker_); }
  std::vector<Extent>::const_iterator FirstEndingAfter(Address address) const;

  ChunkKind kind_;
  std::optional<StreamId> taker_;
  std::vector<Chunk*> spares_;
  std::vector<Extent> extents_;
  Bytes total_;
};

// The arena's free chunks whose work has ended, from the shortest span to the longest.
std::vector<Extent> SettledExtents(Arena& arena);

// Turns the extents into holes and their chunks into spares. Their mappings stay, as aliases.
void Evict(std::vector<Extent> extents, ChunkTable& table);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_COMPACTION_DONORS_H_
