#include "lib/core/space/arena.h"

#include "absl/container/inlined_vector.h"
#include "lib/core/base/status.h"

namespace unfrag::internal {

using State = Span::State;

Bytes Arena::reserved_bytes() const {
  Bytes total;
  for (const Region& region : regions_) total += region.reservation.size();
  return total;
}

Span* Arena::TakeAligned(Bytes size, Bytes alignment, StreamId stream, int patience) {
  const auto block_in = [&](const Span* span) {
    return Range::At(span->address.RoundUp(alignment), size);
  };
  Span* span = Find(size, stream, patience);
  if (span != nullptr && block_in(span).end > span->end()) {
    span = Find(size + alignment - kBlockStep, stream, patience);
  }
  if (span == nullptr) return nullptr;
  const Range block = block_in(span);
  if (block.begin == span->address) return TakeFront(span, block.size());
  return MakeLive(Claim(span, block), block, block, {}, {});
}

void Arena::AddRegion(Range reservation) {
  const Range slots = reservation.Inner(chunk_size());
  Region& region = regions_.emplace_back();
  region.reservation = reservation;
  region.first_edge.address = slots.begin;
  region.last_edge.address = slots.end;
  Span* hole = spans_.Take();
  *hole = Span();
  hole->address = slots.begin;
  hole->size = slots.size();
  hole->before = &region.first_edge;
  hole->after = &region.last_edge;
  region.first_edge.after = region.last_edge.before = hole;
  FileHole(hole);
}

std::vector<Range> Arena::DropEmptyRegions(absl::FunctionRef<bool(Range)> may_go) {
  std::vector<Range> dropped;
  regions_.remove_if([&](const Region& region) {
    Span* only = region.first_edge.after;
    if (!AtOpenEnd(&region.first_edge) || !may_go(region.reservation)) return false;
    holes_.Remove(only);
    spans_.Return(only);
    dropped.push_back(region.reservation);
    return true;
  });
  return dropped;
}

Vacancy Arena::Copy(Span* span) const {
  return {.arena = ref_,
          .span = span,
          .range = span->range(),
          .pending = span->pending,
          .hole = span->Is(State::kHole),
          .ends_region = span->after->Is(State::kEdge),
          .holes_beside = span->before->Is(State::kHole) + span->after->Is(State::kHole)};
}

Span* Arena::Claim(Span* hint, Range range) {
  Span* first = hint;
  while (first->end() <= range.begin) first = first->after;
  for (Span* span = first; span->address < range.end; span = span->after) {
    Unfile(span);
    if (span->end() > range.end) File(Split(span, range.end));
    Span* lower = nullptr;
    if (span->address < range.begin) {
      lower = span;
      first = span = Split(lower, range.begin);
    }
    span->state = span->Is(State::kHole) ? State::kClaimedHole : State::kClaimedFree;
    if (lower != nullptr) File(lower);
  }
  return first;
}

void Arena::Unclaim(Span* first, Range range) {
  for (Span* span = first; span != nullptr;) {
    Span* next = span->end() < range.end ? span->after : nullptr;
    span->Is(State::kClaimedHole) ? FileHole(span) : FileFree(span);
    span = next;
  }
}

void Arena::MakeHole(Span* first, Range range) {
  Span* hole = FuseClaim(first, range);
  backed_ -= range.size();
  FileHole(hole);
}

Span* Arena::MakeLive(Span* first, Range range, Range block, const Pending& head,
                      const Pending& tail) {
  Span* span = FuseClaim(first, range);
  span->state = State::kLive;
  if (block.end < range.end) {
    Span* rest = Split(span, block.end);
    rest->pending = tail;
    FileFree(rest);
  }
  if (range.begin < block.begin) {
    Span* rest = std::exchange(span, Split(span, block.begin));
    rest->pending = head;
    FileFree(rest);
  }
  live_ += block.size();
  return span;
}

void Arena::Refile(Revise revise, bool blocked_only) {
  absl::InlinedVector<std::pair<Span*, Pending>, 128> revised;
  const auto visit = [&](Span* span) {
    const std::optional<Pending> now = revise(span->range(), span->pending);
    if (now) revised.emplace_back(span, *now);
    NoteTick(now.value_or(span->pending));
  };
  if (!blocked_only) {
    oldest_tick_ = kEndOfTime;
    lanes_.ForEachPending(visit);
  } else if (const SizeBins* blocked = lanes_.Find(Lanes::kNobody)) {
    blocked->ForEach(visit);
  }
  // Merging destroys spans, so every one is set aside before any is filed again.
  for (const auto& [span, work] : revised) {
    Unfile(span);
    span->state = State::kClaimedFree;
    span->pending = work;
  }
  for (const auto& [span, work] : revised) FileFree(span);
  if (!revised.empty()) lanes_.DropEmpty();
}

void Arena::FileHole(Span* span) {
  span->state = State::kHole;
  span->pending = {};
  for (Span* neighbour : {span->before, span->after}) {
    if (!neighbour->Is(State::kHole)) continue;
    holes_.Remove(neighbour);
    Absorb(span, neighbour);
  }
  File(span);
}

void Arena::File(Span* span) {
  if (span->Is(State::kHole)) return holes_.File(span, /*last_resort=*/false);
  NoteTick(span->pending);
  lanes_.For(span->pending).File(span, AtOpenEnd(span));
}

void Arena::Unfile(Span* span) {
  (span->Is(State::kHole) ? holes_ : lanes_.For(span->pending)).Remove(span);
}

// Leaves one span, all of which counts as backed.
Span* Arena::FuseClaim(Span* first, Range range) {
  if (first->Is(State::kClaimedHole)) backed_ += first->size;
  while (first->end() < range.end) {
    if (first->after->Is(State::kClaimedHole)) backed_ += first->after->size;
    Absorb(first, first->after);
  }
  return first;
}

std::vector<Span*> Arena::Spans() const {
  std::vector<Span*> spans;
  for (const Region& region : regions_) {
    for (Span* span = region.first_edge.after; span != &region.last_edge; span = span->after)
      spans.push_back(span);
  }
  return spans;
}

absl::Status Arena::Audit() const {
  Bytes live;
  Bytes backed;
  size_t to_be_filed = 0;
  for (const Span* span : Spans()) {
    const Span* before = span->before;
    UNFRAG_AUDIT(before->after == span && before->end() == span->address);
    UNFRAG_AUDIT(span->after->before == span && span->end() == span->after->address);
    UNFRAG_AUDIT(!span->size.empty() && span->range().Inner(kBlockStep) == span->range());
    if (span->Is(State::kHole)) {
      UNFRAG_AUDIT(span->range().Inner(chunk_size()) == span->range() && !before->Is(State::kHole));
    } else if (span->Is(State::kFree)) {
      UNFRAG_AUDIT(!before->Is(State::kFree) || !Mergeable(before->pending, span->pending));
    } else {
      UNFRAG_AUDIT(span->Is(State::kLive));
    }
    if (!span->Is(State::kHole)) backed += span->size;
    span->Is(State::kLive) ? void(live += span->size) : void(++to_be_filed);
  }
  size_t filed = 0;
  size_t misfiled = 0;
  const auto count = [&](State state, bool settled) {
    return [&, state, settled](const Span* span) {
      ++filed;
      if (!span->Is(state) || span->pending.settled() != settled) ++misfiled;
    };
  };
  holes_.ForEach(count(State::kHole, true));
  lanes_.settled().ForEach(count(State::kFree, true));
  lanes_.ForEachPending(count(State::kFree, false));
  UNFRAG_AUDIT(filed == to_be_filed && misfiled == 0);
  UNFRAG_AUDIT(live == live_ && backed == backed_);
  return absl::OkStatus();
}

}  // namespace unfrag::internal
