// The heap: free spans and holes.

#include <algorithm>

#include "lib/core/heap/heap.h"

namespace unfrag::internal {
namespace {

using State = Span::State;

// Whether `range` is all holes, and free spans that `user` may take, starting within `span`.
bool StillVacant(const Span* span, Range range, StreamId user) {
  if (span->Is(State::kUnused) || !span->range().Contains(range.begin)) return false;
  for (; span->address < range.end; span = span->after) {
    const bool usable = span->Is(State::kFree) && span->pending.UsableBy(user);
    if (!usable && !span->Is(State::kHole)) return false;
  }
  return true;
}

void CopySpan(const Arena& arena, Span* span, const Survey& survey, std::vector<Vacancy>& copies) {
  copies.push_back(arena.Copy(span));
  if (!survey.neighbours) return;
  for (Span* beside : {span->before, span->after}) {
    if (beside->Is(State::kFree)) copies.push_back(arena.Copy(beside));
  }
}

// Says whether it got to the end.
bool CopyLane(const Arena& arena, const SizeBins& lane, Bytes least, const Survey& survey,
              std::vector<Vacancy>& copies) {
  size_t spans = 0;
  Bytes chunks;
  for (Span* span = lane.First(least); span != nullptr; span = lane.Next(span)) {
    if (spans++ >= survey.most && chunks >= survey.enough) return false;
    if (chunks < survey.enough) chunks += span->range().Inner(arena.chunk_size()).size();
    CopySpan(arena, span, survey, copies);
  }
  return true;
}

}  // namespace

std::vector<Vacancy> Heap::Copy(ArenaRef ref, const Survey& survey, bool* cut_short) const {
  std::vector<Vacancy> copies;
  bool whole = true;
  const Section section(*this);
  PoolArena& arena = Of(ref);
  if (survey.holes && !CopyLane(arena, arena.holes(), Bytes(), survey, copies)) {
    whole = false;
    copies.clear();
    CopyLane(arena, arena.holes(), survey.least_hole, survey, copies);
    for (const Arena::Region& region : arena.regions()) {
      Span* last = region.last_edge.before;
      if (last->Is(State::kHole)) CopySpan(arena, last, survey, copies);
    }
  }
  if (survey.pending && survey.usable_by) {
    if (const SizeBins* lane = arena.lanes().Find(*survey.usable_by))
      whole &= CopyLane(arena, *lane, *survey.pending, survey, copies);
  } else if (survey.pending) {
    for (const auto& [stream, lane] : arena.lanes().pending())
      whole &= CopyLane(arena, *lane, *survey.pending, survey, copies);
  }
  if (survey.settled)
    whole &= CopyLane(arena, arena.lanes().settled(), *survey.settled, survey, copies);
  if (cut_short != nullptr) *cut_short |= !whole;
  return copies;
}

void Heap::RevisePending(ArenaRef arena, absl::FunctionRef<Pending(Range, const Pending&)> revise,
                         bool blocked_only) {
  const auto changed = [&](Range range, const Pending& work) {
    const Pending now = revise(range, work);
    return now == work ? std::nullopt : std::optional(now);
  };
  const Section section(*this);
  Of(arena).Refile(changed, blocked_only);
}

void Heap::MergeSettled(ArenaRef arena) {
  const Section section(*this);
  if (Of(arena).StopKeepingSettledApart())
    Of(arena).Refile([](Range, const Pending& work) { return work; }, /*blocked_only=*/false);
}

bool Heap::Claim(ArenaRef arena, Span*& first, Range range, StreamId user,
                 std::vector<Vacancy>& extents, StreamId taker) {
  const auto still_free = [&](const Vacancy& extent) {
    return extent.span->Is(State::kFree) && extent.span->pending.UsableBy(taker) &&
           extent.span->range().Intersect(extent.range) == extent.range;
  };
  const Section section(*this);
  if (!range.empty() && !StillVacant(first, range, user)) return false;
  if (!absl::c_all_of(extents, still_free)) return false;
  if (!range.empty()) first = Of(arena).Claim(first, range);
  EvictChecked(extents);
  return true;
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

std::vector<Vacancy> Heap::EvictSettled(ArenaRef ref, Bytes wanted) {
  std::vector<Vacancy> extents;
  const Section section(*this);
  const SizeBins& settled = Of(ref).lanes().settled();
  const Bytes chunk = ref.chunk_size();
  for (Span* span = settled.First(chunk); span != nullptr && !wanted.empty();
       span = settled.Next(span)) {
    const Range whole = span->range().Inner(chunk);
    const Bytes taken = std::min(whole.size(), wanted.RoundUp(chunk));
    if (!taken.empty()) extents.push_back({ref, span, {whole.end - taken, whole.end}});
    wanted = wanted.Beyond(taken);
  }
  EvictChecked(extents);
  return extents;
}

void Heap::EvictChecked(std::vector<Vacancy>& extents) {
  // From the top down, so that each claim finds its range at once. Holes merge and so destroy
  // spans; hence all claims come first.
  std::sort(extents.begin(), extents.end(),
            [](const Vacancy& a, const Vacancy& b) { return a.range.begin > b.range.begin; });
  for (Vacancy& extent : extents) {
    extent.span = Of(extent.arena).Claim(extent.span, extent.range);
    extent.pending = extent.span->pending;
  }
  for (const Vacancy& extent : extents) Of(extent.arena).MakeHole(extent.span, extent.range);
}

Range Heap::AddRegion(ArenaRef arena, Range reservation) {
  const Section section(*this);
  Of(arena).AddRegion(reservation);
  return Of(arena).regions().back().slots();
}

std::vector<Range> Heap::DropEmptyRegions(ArenaRef arena, absl::FunctionRef<bool(Range)> may_go) {
  const Section section(*this);
  return Of(arena).DropEmptyRegions(may_go);
}

}  // namespace unfrag::internal
