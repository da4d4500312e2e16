#ifndef UNFRAG_LIB_CORE_COMPACTION_TRANSACTION_H_
#define UNFRAG_LIB_CORE_COMPACTION_TRANSACTION_H_

#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "lib/core/chunks/chunk_store.h"
#include "lib/core/compaction/plan.h"

namespace unfrag::internal {

// The driver calls of one plan, all or none. The plan's chunks must be spare.
class Transaction {
 public:
  Transaction(const Plan& plan, ChunkKind kind, ChunkStore& store)
      : plan_(plan), kind_(kind), store_(store) {}

  // New chunks that the plan asked for, and that the driver gave.
  Bytes wanted_growth() const;
  Bytes achieved_growth() const { return kind_.size * created_.size(); }
  // Old chunks that needed new mappings.
  Bytes churn() const { return kind_.size * (mapped_.size() - created_.size()); }

  // Gives every slot an accessible alias. A failure undoes the driver calls; what cannot be undone
  // stays in the table as an alias or a spare, for a later trim.
  absl::Status Map();
  // Makes those aliases their chunks' homes. Returns the work that came with the first chunk, and
  // with the last.
  std::pair<Pending, Pending> Commit();

 private:
  absl::Status MapSlots();
  absl::Status GrantSlots();
  void Undo();

  const Plan& plan_;
  const ChunkKind kind_;
  ChunkStore& store_;
  std::vector<Chunk*> created_;
  std::vector<Address> mapped_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_COMPACTION_TRANSACTION_H_
