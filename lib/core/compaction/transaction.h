#ifndef UNFRAG_LIB_CORE_COMPACTION_TRANSACTION_H_
#define UNFRAG_LIB_CORE_COMPACTION_TRANSACTION_H_

#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "lib/core/chunks/chunk_store.h"
#include "lib/core/compaction/plan.h"

namespace unfrag::internal {

// The driver calls of one plan. The plan's chunks must be spare.
class Transaction {
 public:
  Transaction(const Plan& plan, ChunkKind kind, ChunkStore& store)
      : plan_(plan), kind_(kind), store_(store) {}

  // Gives every slot an accessible alias. After a failure, the new chunks stay as spares: the next
  // plan needs them too, and the driver may have refused only the last of hundreds.
  absl::Status Map(Tick now);
  // Makes those aliases their chunks' homes. Returns the work that came with the first chunk, and
  // with the last.
  std::pair<Pending, Pending> Commit();

  bool has_all_chunks() const { return has_all_chunks_; }
  // Old chunks that needed new mappings.
  Bytes churn() const { return kind_.size * (mapped_.size() - created_.size()); }

 private:
  absl::Status CreateChunks();
  absl::Status MapSlots(Tick now);
  absl::Status GrantSlots();

  const Plan& plan_;
  const ChunkKind kind_;
  ChunkStore& store_;
  std::vector<const Chunk*> created_;
  std::vector<Address> mapped_;
  bool has_all_chunks_ = false;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_COMPACTION_TRANSACTION_H_
