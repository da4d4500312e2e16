#ifndef UNFRAG_LIB_COMPACTION_MOVE_H_
#define UNFRAG_LIB_COMPACTION_MOVE_H_

#include <vector>

#include "absl/status/status.h"
#include "lib/chunks/chunk_store.h"
#include "lib/compaction/plan.h"
#include "lib/space/arena.h"

namespace unfrag::internal {

// Carries out a plan: Claim, Map, and then Commit or Abort. Only Map calls the driver, and only
// Map runs without the lock on the arenas, so that hits go on meanwhile.
class Move {
 public:
  Move(Plan plan, Arena& arena, ChunkStore& store)
      : plan_(std::move(plan)), arena_(arena), store_(store) {}

  const Plan& plan() const { return plan_; }
  // New chunks that the plan asked for, and that the driver gave.
  Bytes wanted_growth() const;
  Bytes achieved_growth() const { return arena_.chunk_size() * created_.size(); }

  // Old chunks that needed new mappings.
  Bytes churn() const { return arena_.chunk_size() * (mapped_.size() - created_.size()); }

  // Sets the block's addresses aside and makes the donors spare.
  void Claim();
  // Gives every slot an accessible alias. A failure undoes the driver calls; what cannot be undone
  // stays in the table as an alias or a spare, for a later trim.
  absl::Status Map();
  // Returns the live block, or null if the plan only fills slots.
  Span* Commit();
  // The donors stay spare. They return to their addresses with no driver call.
  void Abort();

 private:
  absl::Status MapSlots();
  absl::Status GrantSlots();
  void Undo();

  Plan plan_;
  Arena& arena_;
  ChunkStore& store_;
  Range claimed_;
  Span* first_claimed_ = nullptr;
  std::vector<Chunk*> created_;
  std::vector<Address> mapped_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_COMPACTION_MOVE_H_
