#ifndef UNFRAG_LIB_CORE_COMPACTION_DONORS_H_
#define UNFRAG_LIB_CORE_COMPACTION_DONORS_H_

#include <vector>

#include "lib/core/chunks/chunk_table.h"
#include "lib/core/space/vacancy.h"

namespace unfrag::internal {

// The free chunks of one kind that a stream could take without waiting.
class Donors {
 public:
  // `free` may be lent. With StreamId::kNone, only chunks whose work has ended count.
  Donors(std::vector<Vacancy> free, const ChunkTable& table, ChunkKind kind, StreamId taker);

  const std::vector<const Chunk*>& spares() const { return spares_; }
  const std::vector<Vacancy>& spans() const { return spans_; }  // Their whole chunks, by address.

  Bytes total() const { return total_; }
  Bytes TotalWithin(Range block) const;  // Counting those that it only touches.
  bool Offers(const Chunk& chunk) const;

 private:
  ChunkKind kind_;
  StreamId taker_;
  std::vector<const Chunk*> spares_;
  std::vector<Vacancy> spans_;
  Bytes total_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_COMPACTION_DONORS_H_
