// The heap: free spans and holes.

#include <algorithm>

#include "lib/heap/heap.h"

namespace unfrag::internal {
namespace {

using State = Span::State;

// Whether a span that was copied a while ago is still free, and holds `range`.
bool StillHolds(const Span* span, Range range) {
  return span->Is(State::kFree) && span->range().Intersect(range) == range;
}

// Whether `range` is all holes, and free spans that `user` may take, starting within `span`.
bool StillVacant(const Span* span, Range range, StreamId user) {
  if (span->Is(State::kUnused) || !span->range().Contains(range.begin)) return false;
  for (; span->address < range.end; span = span->after) {
    const bool usable = span->Is(State::kFree) && span->pending.UsableBy(user);
    if (!usable && !span->Is(State::kHole)) return false;
  }
  return true;
}

}  // namespace

std::vector<Vacancy> Heap::Copy(ArenaRef ref, const Survey& survey) const {
  std::vector<Vacancy> copies;
  const Section section(*this);
  PoolArena& arena = Of(ref);
  if (survey.holes) CopyLane(arena, arena.holes(), Bytes(), survey, copies);
  if (survey.pending) {
    for (const SizeBins* lane : arena.lanes().PendingLanes())
      CopyLane(arena, *lane, *survey.pending, survey, copies);
  }
  if (survey.settled) CopyLane(arena, arena.lanes().settled(), *survey.settled, survey, copies);
  return copies;
}

void Heap::CopyLane(PoolArena& arena, const SizeBins& lane, Bytes least, const Survey& survey,
                    std::vector<Vacancy>& copies) const {
  constexpr size_t kMostPerSpan = 3;
  // Hits may file spans again while the lock is let go, so the walk might never end by itself.
  size_t steps_left = 2 * arena.span_capacity();
  size_t pause_at = (copies.size() / kSpansPerSection + 1) * kSpansPerSection;
  for (Span* span = lane.First(least); span != nullptr && steps_left-- > 0;) {
    copies.push_back(arena.Copy(span));
    for (Span* beside : {span->before, span->after}) {
      if (survey.neighbours && beside->Is(State::kFree)) copies.push_back(arena.Copy(beside));
    }
    span = lane.Next(span);
    if (span == nullptr || copies.size() < pause_at) continue;
    const unsigned bin = span->bin;
    pause_at += kSpansPerSection;
    Pause([&] { copies.reserve(std::bit_ceil(pause_at + kMostPerSpan)); });
    const bool filed = span->Is(State::kFree) || span->Is(State::kHole);
    if (!filed || span->bin != bin || &arena.BinsOf(span) != &lane) span = lane.FirstFromBin(bin);
  }
}

void Heap::RevisePending(ArenaRef arena, absl::FunctionRef<Pending(Range, const Pending&)> revise) {
  const Section section(*this);
  Of(arena).RevisePending([&](const Span& span) { return revise(span.range(), span.pending); });
}

void Heap::MergeSettled(ArenaRef arena) {
  const Section section(*this);
  Of(arena).MergeSettled();
}

void Heap::MergeSettledInto(ArenaRef arena, absl::FunctionRef<bool(Range)> wanted) {
  const Section section(*this);
  Of(arena).MergeSettledInto([&](const Span& span) { return wanted(span.range()); });
}

std::optional<Span*> Heap::Claim(ArenaRef arena, Span* hint, Range range, StreamId user,
                                 std::vector<Extent>& extents, StreamId taker) {
  const Section section(*this);
  if (!range.empty() && !StillVacant(hint, range, user)) return std::nullopt;
  for (const Extent& extent : extents) {
    if (!StillHolds(extent.span, extent.range) || !extent.span->pending.UsableBy(taker))
      return std::nullopt;
  }
  Span* first = range.empty() ? nullptr : Of(arena).Claim(hint, range);
  EvictChecked(extents);
  return first;
}

void Heap::Unclaim(ArenaRef arena, Span* first, Range range) {
  const Section section(*this);
  Of(arena).Unclaim(first, range);
  List(Of(arena));
}

Taken Heap::MakeLive(ArenaRef arena, Span* first, Range range, Range block,
                     const std::pair<Pending, Pending>& ends) {
  const Section section(*this);
  List(Of(arena));
  return {arena, Of(arena).MakeLive(first, range, block, ends.first, ends.second)};
}

void Heap::Evict(std::vector<Extent>& extents) {
  std::vector<Extent> evicted;
  for (size_t next = 0; next < extents.size(); lock_.LetWaitersIn()) {
    std::vector<Extent> batch;
    batch.reserve(std::min(kSpansPerSection, extents.size()));
    {
      const Section section(*this);
      for (const size_t end = std::min(next + kSpansPerSection, extents.size()); next < end;
           ++next) {
        const Extent& extent = extents[next];
        if (StillHolds(extent.span, extent.range) && extent.span->pending.settled())
          batch.push_back(extent);
      }
      EvictChecked(batch);
    }
    evicted.insert(evicted.end(), batch.begin(), batch.end());
  }
  extents = std::move(evicted);
}

void Heap::Relocate(std::vector<Relocation>& moves) {
  if (moves.empty()) return;
  std::vector<Extent> sources;
  sources.reserve(moves.size());
  const Section section(*this);
  PoolArena& arena = Of(moves.front().from.arena);
  std::erase_if(
      moves, [](const Relocation& move) { return !StillHolds(move.from.span, move.from.range); });
  // From the top of each hole down, and before evicting merges any of them away.
  for (auto move = moves.rbegin(); move != moves.rend(); ++move) {
    move->hole = arena.Claim(move->hole, move->to);
    move->from.pending = move->from.span->pending;
    sources.push_back(move->from);
  }
  EvictChecked(sources);
  for (const Relocation& move : moves) arena.MakeFree(move.hole, move.from.pending);
}

void Heap::EvictChecked(std::vector<Extent>& extents) {
  // From the top down, so that each claim finds its range at once. Holes merge and so destroy
  // spans; hence all claims come first.
  std::sort(extents.begin(), extents.end(),
            [](const Extent& a, const Extent& b) { return a.range.begin > b.range.begin; });
  for (Extent& extent : extents) {
    extent.span = Of(extent.arena).Claim(extent.span, extent.range);
    extent.pending = extent.span->pending;
  }
  for (const Extent& extent : extents) Of(extent.arena).MakeHole(extent.span, extent.range);
}

Range Heap::AddRegion(ArenaRef arena, Range reservation) {
  const Section section(*this);
  Of(arena).AddRegion(reservation);
  return Of(arena).regions().back().slots();
}

std::vector<Range> Heap::EmptyRegions(ArenaRef arena) const {
  std::vector<Range> reservations;
  const Section section(*this);
  for (const Arena::Region& region : Of(arena).regions()) {
    if (region.empty()) reservations.push_back(region.reservation);
  }
  return reservations;
}

void Heap::DropRegion(ArenaRef arena, Range reservation) {
  const Section section(*this);
  Of(arena).DropRegion(reservation);
}

}  // namespace unfrag::internal
