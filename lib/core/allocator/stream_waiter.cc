#include "lib/core/allocator/stream_waiter.h"

#include <algorithm>
#include <optional>

#include "lib/core/base/status.h"

namespace unfrag::internal {

absl::StatusOr<bool> StreamWaiter::WaitForRange() {
  if (!request_.anywhere()) return false;
  const Bytes size = request_.padded();
  // The best fit, or a small block would keep cutting into the span that a large one needs.
  const auto rank = [](const Vacancy& span) {
    return std::pair(span.range.size(), span.pending.tick);
  };
  std::optional<Vacancy> best;
  for (const Vacancy& span : parts_.heap.Copy(request_.arena, {.pending = size})) {
    if (span.range.size() >= size && MayTake(span.pending) && (!best || rank(span) < rank(*best)))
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
    if (!MayTake(work) || work.tick <= waited_through_) return;
    if (!oldest.empty() && work.tick < oldest.front().tick) oldest.clear();
    if (oldest.empty() || work.tick == oldest.front().tick) oldest.push_back(work);
  };
  const auto suits = [&](const Chunk& chunk) {
    return takes_chunks() && request_.arena.kind.Accepts(chunk.kind);
  };
  for (const auto& [serial, chunk] : table_.spares()) {
    if (suits(*chunk)) consider(chunk->pending);
  }
  const std::vector<ArenaRef> sources = Sources();
  for (const ArenaRef arena : sources) {
    for (const Vacancy& span : parts_.heap.Copy(arena, {.pending = Bytes()}))
      consider(span.pending);
  }
  waited_through_ = oldest.empty() ? 0 : oldest.front().tick;
  if (oldest.empty()) return false;
  UNFRAG_TRY(OrderAfter(std::move(oldest)));

  table_.ReviseSpares([&](const Chunk& chunk) {
    return suits(chunk) && MayTake(chunk.pending) ? Adopted(chunk.pending) : chunk.pending;
  });
  for (const ArenaRef arena : sources)
    Adopt(arena, [&](Range, const Pending& work) { return MayTake(work); });
  return true;
}

absl::Status StreamWaiter::WaitFor(Range range) {
  const auto touched = [&](Range span, const Pending&) { return !span.Intersect(range).empty(); };
  std::vector<Pending> work;
  for (const Vacancy& span : parts_.heap.Copy(request_.arena, {.pending = Bytes()})) {
    if (touched(span.range, span.pending) && CanAwait(span.pending)) work.push_back(span.pending);
  }
  if (work.empty()) return absl::OkStatus();
  UNFRAG_TRY(OrderAfter(std::move(work)));
  Adopt(request_.arena, touched);
  return absl::OkStatus();
}

std::vector<ArenaRef> StreamWaiter::Sources() const {
  std::vector<ArenaRef> sources = {request_.arena};
  if (!takes_chunks()) return sources;
  for (const ListedArena& listed : parts_.heap.ListedArenas()) {
    const ArenaRef arena = listed.arena;
    if (listed.lends && arena != request_.arena && request_.arena.kind.Accepts(arena.kind))
      sources.push_back(arena);
  }
  return sources;
}

bool StreamWaiter::CanAwait(const Pending& work) const {
  const StreamId stream = request_.stream;
  // A foreign stream's handle is only a name, so no wait can be queued on it.
  if (stream == StreamId::kNone || IsForeign(stream) || !parts_.options.stream_waits) return false;
  if (parts_.options.reuse == Reuse::kSameStream && work.owner != stream) return false;
  return !work.UsableBy(stream) && progress_.CanAwait(work, stream);
}

// No wait covers the launches that a graph has yet to get.
bool StreamWaiter::MayTake(const Pending& work) const {
  const bool kept = request_.pool.has_graphs() || progress_.kept.Holds(work);
  return CanAwait(work) && (work.owner == request_.stream || !kept);
}

absl::Status StreamWaiter::OrderAfter(std::vector<Pending> work) {
  std::sort(work.begin(), work.end());
  work.erase(std::unique(work.begin(), work.end()), work.end());
  for (const Pending& part : work) {
    UNFRAG_ASSIGN(const bool waited, parts_.streams.OrderAfter(request_.stream, part));
    if (!waited || std::exchange(waited_, true)) continue;
    ++parts_.counters.Lock()->stream_waits;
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
