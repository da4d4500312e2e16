#include "lib/allocator/borrowing.h"

#include <algorithm>
#include <optional>

#include "lib/base/status.h"

namespace unfrag::internal {

absl::StatusOr<bool> Borrower::BorrowOldestFit() {
  if (!request_.anywhere()) return false;
  const Bytes size = request_.size + request_.alignment - kBlockStep;
  std::optional<Span> best;
  {
    const Guard hot(engine_.hot);
    request_.arena->ForEachPending(size, [&](const Span* span) {
      if (span->size < size || !CanBorrow(span->pending)) return;
      if (!best ||
          std::pair(span->pending.tick, span->size) < std::pair(best->pending.tick, best->size))
        best = *span;
    });
  }
  if (!best) return false;
  UNFRAG_TRY(WaitFor({best->pending}));
  const Guard hot(engine_.hot);
  AdoptSpans(*request_.arena, [&](const Span& span) {
    return span.pending.owner == request_.stream || span.address == best->address;
  });
  return true;
}

absl::StatusOr<bool> Borrower::BorrowOldest() {
  engine_.slow.AssumeHeld();
  std::vector<Pending> oldest;
  const auto consider = [&](const Pending& work) {
    if (!CanBorrow(work) || work.tick <= borrowed_through_) return;
    if (!oldest.empty() && work.tick < oldest.front().tick) oldest.clear();
    if (oldest.empty() || work.tick == oldest.front().tick) oldest.push_back(work);
  };
  std::vector<Chunk*> spares;
  for (const auto& [serial, chunk] : engine_.chunks.table().spares()) {
    if (!takes_chunks() || !request_.arena->kind().Accepts(chunk->kind)) continue;
    spares.push_back(chunk);
    consider(chunk->pending);
  }
  {
    const Guard hot(engine_.hot);
    for (const Arena* arena : Sources())
      arena->ForEachPending(Bytes(), [&](const Span* span) { consider(span->pending); });
  }
  borrowed_through_ = oldest.empty() ? 0 : oldest.front().tick;
  if (oldest.empty()) return false;
  UNFRAG_TRY(WaitFor(std::move(oldest)));

  for (Chunk* chunk : spares) chunk->pending = Adopted(chunk->pending);
  const Guard hot(engine_.hot);
  for (Arena* arena : Sources()) AdoptSpans(*arena, [](const Span&) { return true; });
  return true;
}

absl::Status Borrower::Borrow(const Whereabouts& memory) {
  const auto wanted = [&](const Span& span) { return memory.Touches(span); };
  std::vector<Pending> work;
  for (const Chunk* chunk : memory.spares) {
    if (CanBorrow(chunk->pending)) work.push_back(chunk->pending);
  }
  {
    const Guard hot(engine_.hot);
    for (const Arena* arena : Sources()) {
      arena->ForEachPending(Bytes(), [&](const Span* span) {
        if (wanted(*span) && CanBorrow(span->pending)) work.push_back(span->pending);
      });
    }
  }
  if (work.empty()) return absl::OkStatus();
  UNFRAG_TRY(WaitFor(std::move(work)));
  for (Chunk* chunk : memory.spares) chunk->pending = Adopted(chunk->pending);
  const Guard hot(engine_.hot);
  for (Arena* arena : Sources()) AdoptSpans(*arena, wanted);
  return absl::OkStatus();
}

void Borrower::MergeSettled() const {
  const Guard hot(engine_.hot);
  for (Arena* arena : Sources()) arena->MergeSettled();
}

Bytes Borrower::BlockedBytes() const {
  Bytes total;
  const Guard hot(engine_.hot);
  request_.arena->ForEachPending(Bytes(), [&](const Span* span) {
    if (!span->pending.owner_ready) total += span->size;
  });
  return total;
}

bool Borrower::CanBorrow(const Pending& work) const {
  const StreamId stream = request_.stream;
  if (stream == StreamId::kNone || !engine_.options.stream_waits) return false;
  if (engine_.options.reuse == Reuse::kSameStream && work.owner != stream) return false;
  return !work.UsableBy(stream) && outlook_.CanAwait(work);
}

absl::Status Borrower::WaitFor(std::vector<Pending> work) {
  std::sort(work.begin(), work.end());
  work.erase(std::unique(work.begin(), work.end()), work.end());
  for (const Pending& part : work) {
    UNFRAG_ASSIGN(const bool waited, engine_.streams.OrderAfter(request_.stream, part));
    if (!waited || std::exchange(waited_, true)) continue;
    const Guard hot(engine_.hot);
    ++engine_.books.counters.stream_waits;
    engine_.books.Note(Event::Kind::kStreamWait, Range::At(Address(), Bytes(request_.bytes)),
                       request_.stream, request_.pool->id);
  }
  outlook_.ordered = engine_.streams.Look(request_.stream).ordered;
  return absl::OkStatus();
}

// The same work, now with the request's stream as its owner if that is ordered after it.
Pending Borrower::Adopted(const Pending& work) const {
  const bool ordered = work.owner == request_.stream ? outlook_.ordered.CoversDeclared(work)
                                                     : outlook_.ordered.Covers(work);
  if (!ordered || !CanBorrow(work)) return work;
  return {
      .tick = work.tick, .streams = work.streams, .owner = request_.stream, .owner_ready = true};
}

void Borrower::AdoptSpans(Arena& arena, absl::FunctionRef<bool(const Span&)> wanted) const {
  arena.RevisePending(
      [&](const Span& span) { return wanted(span) ? Adopted(span.pending) : span.pending; });
}

std::vector<Arena*> Borrower::Sources() const {
  std::vector<Arena*> sources = {request_.arena};
  if (!takes_chunks()) return sources;
  for (Arena* arena : engine_.books.LendingArenas()) {
    if (arena != request_.arena && request_.arena->kind().Accepts(arena->kind()))
      sources.push_back(arena);
  }
  return sources;
}

}  // namespace unfrag::internal
