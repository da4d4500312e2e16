#include "lib/compaction/move.h"

#include <algorithm>

#include "lib/base/status.h"

namespace unfrag::internal {

Bytes Move::wanted_growth() const {
  return arena_.chunk_size() *
         std::count_if(plan_.fills.begin(), plan_.fills.end(),
                       [](const Fill& fill) { return fill.chunk == nullptr; });
}

void Move::Claim() {
  claimed_ = plan_.block;
  if (!claimed_.empty()) {
    if (!plan_.fills.empty()) {
      claimed_.begin = std::min(claimed_.begin, plan_.fills.front().slot);
      claimed_.end = std::max(claimed_.end, plan_.fills.back().slot + arena_.chunk_size());
    }
    first_claimed_ = arena_.Claim(plan_.hint, claimed_);
  }
  Evict(plan_.evictions, store_.table());
}

absl::Status Move::Map() {
  absl::Status status = MapSlots();
  if (status.ok()) status = GrantSlots();
  if (!status.ok()) Undo();
  return status;
}

Span* Move::Commit() {
  Pending head;
  Pending tail;
  for (const Fill& fill : plan_.fills) {
    tail = store_.table().MoveIn(fill.slot);
    if (&fill == &plan_.fills.front()) head = tail;
  }
  if (first_claimed_ == nullptr) return nullptr;
  return arena_.MakeLive(first_claimed_, claimed_, plan_.block, head, tail);
}

void Move::Abort() {
  if (first_claimed_ != nullptr) arena_.Unclaim(first_claimed_, claimed_);
}

absl::Status Move::MapSlots() {
  for (const Fill& fill : plan_.fills) {
    if (fill.revive) continue;
    Chunk* chunk = fill.chunk;
    if (chunk == nullptr) {
      UNFRAG_ASSIGN(chunk, store_.Create(arena_.kind()));
      created_.push_back(chunk);
    }
    if (fill.unmap_first) UNFRAG_TRY(store_.Unmap(fill.slot));
    UNFRAG_TRY(store_.Map(fill.slot, chunk));
    mapped_.push_back(fill.slot);
  }
  return absl::OkStatus();
}

absl::Status Move::GrantSlots() {
  const Bytes slot = arena_.chunk_size();
  // A block lies in one reservation. Other fills may not, and one grant must (rule 24).
  const bool may_join = first_claimed_ != nullptr;
  for (auto next = mapped_.begin(); next != mapped_.end();) {
    Range run = Range::At(*next++, slot);
    for (; may_join && next != mapped_.end() && *next == run.end; ++next) run.end += slot;
    UNFRAG_TRY(store_.Grant(run, slot));
  }
  return absl::OkStatus();
}

void Move::Undo() {
  for (const Address slot : mapped_) store_.Unmap(slot).IgnoreError();
  for (Chunk* chunk : created_) store_.Release(chunk).IgnoreError();
}

}  // namespace unfrag::internal
