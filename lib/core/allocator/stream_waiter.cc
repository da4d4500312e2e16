#include "lib/core/allocator/stream_waiter.h"

#include <algorithm>
#include <optional>

#include "lib/core/base/status.h"

namespace unfrag::internal {

absl::StatusOr<bool> StreamWaiter::WaitForRange() {
  if (!request_.anywhere()) return false;
  const Bytes size = request_.size + request_.alignment - kBlockStep;
  const auto rank = [](const Vacancy& span) {
    return std::pair(span.pending.tick, span.range.size());
  };
  std::optional<Vacancy> best;
  for (const Vacancy& span : parts_.heap.Copy(request_.arena, {.pending = size})) {
    if (span.range.size() >= size && CanAwait(span.pending) && (!best || rank(span) < rank(*best)))
      best = span;
  }
  if (!best) return false;
  UNFRAG_TRY(OrderAfter({best->pending}));
  Adopt(request_.arena, [&](Range range, const Pending& work) {
    return work.owner == request_.stream || range.begin == best->range.begin;
  });
  return true;
}

absl::StatusOr<bool> StreamWaiter::WaitForOldest() {
  std::vector<Pending> oldest;
  const auto consider = [&](const Pending& work) {
    if (!CanAwait(work) || work.tick <= waited_through_) return;
    if (!oldest.empty() && work.tick < oldest.front().tick) oldest.clear();
    if (oldest.empty() || work.tick == oldest.front().tick) oldest.push_back(work);
  };
  std::vector<Chunk*> spares;
  for (const auto& [serial, chunk] : table_.spares()) {
    if (!takes_chunks() || !request_.arena.kind.Accepts(chunk->kind)) continue;
    spares.push_back(chunk);
    consider(chunk->pending);
  }
  const std::vector<ArenaRef> sources = Sources();
  for (const ArenaRef arena : sources) {
    for (const Vacancy& span : parts_.heap.Copy(arena, {.pending = Bytes()}))
      consider(span.pending);
  }
  waited_through_ = oldest.empty() ? 0 : oldest.front().tick;
  if (oldest.empty()) return false;
  UNFRAG_TRY(OrderAfter(std::move(oldest)));

  for (Chunk* chunk : spares) chunk->pending = Adopted(chunk->pending);
  for (const ArenaRef arena : sources) Adopt(arena, [](Range, const Pending&) { return true; });
  return true;
}

absl::Status StreamWaiter::WaitFor(const BackingRanges& memory) {
  std::vector<Pending> work;
  for (const Chunk* chunk : memory.spares) {
    if (CanAwait(chunk->pending)) work.push_back(chunk->pending);
  }
  const std::vector<ArenaRef> sources = Sources();
  for (const ArenaRef arena : sources) {
    for (const Vacancy& span : parts_.heap.Copy(arena, {.pending = Bytes()})) {
      if (memory.Touches(span.range) && CanAwait(span.pending)) work.push_back(span.pending);
    }
  }
  if (work.empty()) return absl::OkStatus();
  UNFRAG_TRY(OrderAfter(std::move(work)));
  for (Chunk* chunk : memory.spares) chunk->pending = Adopted(chunk->pending);
  for (const ArenaRef arena : sources)
    Adopt(arena, [&](Range range, const Pending&) { return memory.Touches(range); });
  return absl::OkStatus();
}

std::vector<ArenaRef> StreamWaiter::Sources() const {
  std::vector<ArenaRef> sources = {request_.arena};
  if (!takes_chunks()) return sources;
  for (const auto& [arena, lends, dead] : parts_.heap.ListedArenas()) {
    if (lends && arena != request_.arena && request_.arena.kind.Accepts(arena.kind))
      sources.push_back(arena);
  }
  return sources;
}

bool StreamWaiter::CanAwait(const Pending& work) const {
  const StreamId stream = request_.stream;
  if (stream == StreamId::kNone || !parts_.options.stream_waits) return false;
  if (parts_.options.reuse == Reuse::kSameStream && work.owner != stream) return false;
  return !work.UsableBy(stream) && progress_.CanAwait(work);
}

absl::Status StreamWaiter::OrderAfter(std::vector<Pending> work) {
  std::sort(work.begin(), work.end());
  work.erase(std::unique(work.begin(), work.end()), work.end());
  for (const Pending& part : work) {
    UNFRAG_ASSIGN(const bool waited, parts_.streams.OrderAfter(request_.stream, part));
    if (!waited || std::exchange(waited_, true)) continue;
    parts_.counters.Update([](Stats& stats) { ++stats.stream_waits; });
    parts_.journal.Add(Event::Kind::kStreamWait, Range::At(Address(), Bytes(request_.bytes)),
                       request_.stream, request_.pool.id);
  }
  progress_.ordered = parts_.streams.Look(request_.stream).ordered;
  return absl::OkStatus();
}

// The same work, now with the request's stream as its owner if that is ordered after it.
Pending StreamWaiter::Adopted(const Pending& work) const {
  const bool ordered = work.owner == request_.stream ? progress_.ordered.CoversDeclared(work)
                                                     : progress_.ordered.Covers(work);
  if (!ordered || !CanAwait(work)) return work;
  return {
      .tick = work.tick, .streams = work.streams, .owner = request_.stream, .owner_ready = true};
}

void StreamWaiter::Adopt(ArenaRef arena,
                         absl::FunctionRef<bool(Range, const Pending&)> wanted) const {
  parts_.heap.RevisePending(arena, [&](Range range, const Pending& work) {
    return wanted(range, work) ? Adopted(work) : work;
  });
}

}  // namespace unfrag::internal
