#include "lib/core/compaction/transaction.h"

#include <algorithm>

#include "lib/core/base/status.h"

namespace unfrag::internal {

Bytes Transaction::wanted_growth() const {
  return kind_.size * std::count_if(plan_.fills.begin(), plan_.fills.end(),
                                    [](const Fill& fill) { return fill.chunk == nullptr; });
}

absl::Status Transaction::Map() {
  absl::Status status = MapSlots();
  if (status.ok()) status = GrantSlots();
  if (!status.ok()) Undo();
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

absl::Status Transaction::MapSlots() {
  for (const Fill& fill : plan_.fills) {
    if (fill.revive) continue;
    Chunk* chunk = fill.chunk;
    if (chunk == nullptr) {
      UNFRAG_ASSIGN(chunk, store_.Create(kind_));
      created_.push_back(chunk);
    }
    if (fill.unmap_first) UNFRAG_TRY(store_.Unmap(fill.slot));
    UNFRAG_TRY(store_.Map(fill.slot, chunk));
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

void Transaction::Undo() {
  for (const Address slot : mapped_) store_.Unmap(slot).IgnoreError();
  for (Chunk* chunk : created_) store_.Release(chunk).IgnoreError();
}

}  // namespace unfrag::internal
