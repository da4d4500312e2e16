#include "lib/core/compaction/transaction.h"

#include "lib/core/base/status.h"

namespace unfrag::internal {

absl::Status Transaction::Map(Tick now) {
  UNFRAG_TRY(CreateChunks());
  absl::Status status = MapSlots(now);
  if (status.ok()) status = GrantSlots();
  if (status.ok()) return status;
  // What cannot be undone stays in the table as an alias, for a later trim.
  for (const Address slot : mapped_) store_.Unmap(slot).IgnoreError();
  return status;
}

std::pair<Pending, Pending> Transaction::Commit() {
  Pending head;
  Pending tail;
  for (const Fill& fill : plan_.fills) {
    tail = store_.table().MoveIn(fill.slot);
    if (&fill == &plan_.fills.front()) head = tail;
  }
  return {head, tail};
}

absl::Status Transaction::CreateChunks() {
  for (const Fill& fill : plan_.fills) {
    if (fill.chunk != nullptr) continue;
    UNFRAG_ASSIGN(const Chunk* chunk, store_.Create(kind_));
    created_.push_back(chunk);
  }
  has_all_chunks_ = true;
  return absl::OkStatus();
}

absl::Status Transaction::MapSlots(Tick now) {
  auto next_created = created_.begin();
  for (const Fill& fill : plan_.fills) {
    if (fill.revive) continue;
    if (fill.unmap_first) UNFRAG_TRY(store_.Unmap(fill.slot));
    UNFRAG_TRY(store_.Map(fill.slot, fill.chunk != nullptr ? fill.chunk : *next_created++, now));
    mapped_.push_back(fill.slot);
  }
  return absl::OkStatus();
}

absl::Status Transaction::GrantSlots() {
  // A block lies in one reservation. Other fills may not, and one grant must (rule 24).
  const bool may_join = !plan_.block.empty();
  for (auto next = mapped_.begin(); next != mapped_.end();) {
    Range run = Range::At(*next++, kind_.size);
    for (; may_join && next != mapped_.end() && *next == run.end; ++next) run.end += kind_.size;
    UNFRAG_TRY(store_.Grant(run, kind_.size));
  }
  return absl::OkStatus();
}

}  // namespace unfrag::internal
