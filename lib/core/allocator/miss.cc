#include "lib/core/allocator/miss.h"

#include <functional>

#include "absl/algorithm/container.h"
#include "lib/core/allocator/usage.h"
#include "lib/core/base/status.h"

namespace unfrag::internal {

Miss::Miss(const Parts& parts, Backing& backing, ChunkStore& chunks, Request request, MissView view)
    : parts_(parts),
      backing_(backing),
      chunks_(chunks),
      request_(std::move(request)),
      view_(std::move(view)),
      remapper_(parts, chunks, request_, progress_),
      waiter_(parts, chunks.table(), request_, progress_),
      first_arena_(request_.arena) {
  view_.size = request_.size;
  const auto [live, peak] = parts.heap.LiveAndPeak();
  view_.peak_live = std::max(peak, live + request_.size);
  view_.alignment = request_.alignment;
  view_.pinned = request_.pool.pinned();
  view_.remap = parts.options.remap;

  view_.streams_may_wait = parts.options.stream_waits && parts.options.reuse != Reuse::kSameStream;
  StartOnDevice();
}

absl::StatusOr<bool> Miss::Do(action::Poll) {
  UNFRAG_ASSIGN(progress_, backing_.Poll(request_.stream));
  remapper_.ForgetRefusals();
  return true;
}

absl::StatusOr<bool> Miss::Do(action::Reuse) {
  for (const ArenaRef arena : waiter_.Sources()) parts_.heap.MergeSettled(arena);
  if (const Address* at = std::get_if<Address>(&request_.target))
    UNFRAG_TRY(waiter_.WaitFor({.ranges = {Range::At(*at, request_.size)}}));
  return TakeFreeRange();
}

absl::StatusOr<bool> Miss::Do(action::ReuseJoined) {
  const auto only_in_graph = [&, &captures = backing_.captures()](Range range,
                                                                  const Pending& work) {
    return work.owner == request_.stream && !captures.PredatesCapture(request_.pool.id, range);
  };
  StreamSet users;
  for (const Vacancy& span :
       parts_.heap.Copy(request_.arena, {.pending = Bytes(), .blocked_only = true})) {
    if (only_in_graph(span.range, span.pending)) users |= span.pending.streams;
  }
  if (users.empty()) return false;
  UNFRAG_ASSIGN(const Progress joined, parts_.streams.JoinedInCapture(request_.stream, users));
  const auto revise = [&](Range range, Pending work) {
    work.owner_ready |= only_in_graph(range, work) && joined.CoversDeclared(work);
    return work;
  };
  parts_.heap.RevisePending(request_.arena, revise, /*blocked_only=*/true);
  return TakeFreeRange();
}

absl::StatusOr<bool> Miss::Do(action::MeasureCapacity) {
  Bytes capacity(parts_.options.overflow_bytes);
  if (!view_.on_host) {
    UNFRAG_ASSIGN(capacity, backing_.MeasureCapacity());
    if (view_.may_overflow) capacity -= OverflowReserve(capacity);
  }
  remapper_.SetCapacity(capacity);
  return true;
}

absl::StatusOr<bool> Miss::Do(action::ChooseChunkSize) {
  const ArenaRef old = request_.arena;
  if (!ChoosesArena() || old.kind.small_blocks) return false;
  Bytes pool_bytes;
  for (const ArenaRef arena : parts_.heap.ArenasOf(old.pool)) {
    if (!arena.kind.small_blocks) pool_bytes += parts_.heap.Measure(arena).backed;
  }
  // A pinned pool could not give back what it leaves behind.
  if (view_.pinned && !pool_bytes.empty()) return false;
  const ChunkKind kind =
      backing_.ChooseChunks(view_.capacity, view_.peak_live,
                            old.pool == PoolId::kDefault ? Bytes() : pool_bytes + request_.size);
  if (kind == old.kind) return false;
  first_arena_ = parts_.heap.ArenaOfKind(old.pool, kind);
  parts_.heap.MakeCurrent(first_arena_);
  StartOnDevice();
  return true;
}

absl::StatusOr<bool> Miss::Do(action::ReleaseOldSizes) {
  if (progress_.capturing || view_.pinned || request_.arena != first_arena_ ||
      first_arena_.kind.small_blocks)
    return false;
  const Bytes held = chunks_.physical();
  for (const ArenaRef old : untried_arenas_) {
    if (!old.kind.small_blocks)
      UNFRAG_TRY(Reclaimer(parts_, chunks_).ReleaseFrom(old, request_.size));
  }
  return chunks_.physical() != held;
}

absl::StatusOr<bool> Miss::Do(action::SetContended contended) {
  parts_.heap.SetContended(request_.arena, contended.bytes_per_poll);
  return true;
}

absl::StatusOr<bool> Miss::Do(action::Decide) {
  if (request_.prefer_growth || view_.on_host) return false;
  view_.marks = backing_.Decide(request_.bytes, view_.blocked);
  parts_.heap.MaintainEagerly(view_.marks.maintain_eagerly);
  return true;
}

absl::StatusOr<bool> Miss::Do(action::Map map) {
  UNFRAG_ASSIGN(const bool mapped, remapper_.Map(map));
  return Serve(mapped, remapper_.block());
}

absl::StatusOr<bool> Miss::Do(action::WaitForRange) {
  UNFRAG_ASSIGN(const bool waited, waiter_.WaitForRange());
  return waited && TakeFreeRange();
}

absl::StatusOr<bool> Miss::Do(action::WaitForOldest) {
  UNFRAG_ASSIGN(const bool waited, waiter_.WaitForOldest());
  if (waited) TakeFreeRange();
  return waited;
}

absl::StatusOr<bool> Miss::Do(action::Release release) {
  if (progress_.capturing) return false;
  const ChunkKind kind = request_.arena.kind;
  const Bytes held = chunks_.held(kind.location);
  UNFRAG_TRY(
      Reclaimer(parts_, chunks_).ReleaseChunks(release.keep, kind.location, [&](ChunkKind other) {
        return release.own_kind_too || !kind.Accepts(other);
      }));
  return chunks_.held(kind.location) != held;
}

absl::StatusOr<bool> Miss::Do(action::WaitOnHost) {
  if (progress_.capturing) return false;
  UNFRAG_ASSIGN(progress_, backing_.WaitAndPoll(request_.stream));
  return view_.waited_on_host = true;
}

absl::StatusOr<bool> Miss::Do(action::DropCache) {
  return parts_.heap.WithCache(request_.arena, std::mem_fn(&PlacementCache::Drop));
}

absl::StatusOr<bool> Miss::Do(action::NextArena) {
  if (untried_arenas_.empty() && view_.pinned && ChoosesArena()) {
    // In a capture, it can have the default pool's free chunks only as they are.
    const ChunkKind kind = parts_.heap.ArenaFor(PoolId::kDefault, request_.size).kind;
    const std::vector<ArenaRef> own = parts_.heap.ArenasOf(request_.pool.id);
    if (absl::c_none_of(own, [&](ArenaRef arena) { return arena.kind == kind; }))
      untried_arenas_.push_back(parts_.heap.ArenaOfKind(request_.pool.id, kind));
  }
  if (untried_arenas_.empty()) return false;
  request_.arena = untried_arenas_.back();
  untried_arenas_.pop_back();
  LookAtArena();
  return true;
}

absl::StatusOr<bool> Miss::Do(action::StopHits) {
  if (!std::exchange(hits_stopped_, true)) parts_.heap.Divert(+1);
  freed_at_start_.reset();
  StartOnDevice();
  return true;
}

absl::StatusOr<bool> Miss::Do(action::Overflow) {
  ResumeHits();
  request_.arena = parts_.heap.ArenaOfKind(request_.pool.id, parts_.host_kind());
  LookAtArena();
  return true;
}

absl::StatusOr<bool> Miss::Do(action::UseReserve) {
  view_.may_overflow = false;
  StartOnDevice();
  return true;
}

absl::StatusOr<bool> Miss::Do(action::FindPlace find) {
  place_ = find.address;
  std::optional<BackingRanges> memory =
      FindBacking(Range::At(place_, request_.size), request_.arena.chunk_size(), chunks_.table());
  if (!memory) return false;
  place_memory_ = *std::move(memory);
  Bytes free;
  for (const ArenaRef arena : waiter_.Sources()) {
    for (const Vacancy& span : parts_.heap.Copy(arena, {.pending = Bytes(), .settled = Bytes()}))
      free += place_memory_.Within(span.range);
  }
  return free == place_memory_.size();
}

absl::StatusOr<bool> Miss::Do(action::TakePlace) {
  UNFRAG_ASSIGN(bool taken, remapper_.Revive(place_));
  const auto touched = [&](Range range) { return place_memory_.Touches(range); };
  const auto usable = [&](const Vacancy& span) {
    return span.pending.UsableBy(request_.stream) || !touched(span.range);
  };
  // A chunk can move only out of a single span.
  if (!taken && absl::c_all_of(parts_.heap.Copy(request_.arena, {.pending = Bytes()}), usable)) {
    parts_.heap.MergeSettledInto(request_.arena, touched);
    UNFRAG_ASSIGN(taken, remapper_.Revive(place_));
  }
  return Serve(taken, remapper_.block());
}

absl::StatusOr<bool> Miss::Do(action::WaitForPlace) {
  UNFRAG_TRY(waiter_.WaitFor(place_memory_));
  return true;
}

const MissView& Miss::Refresh() {
  const ArenaFigures arena = parts_.heap.Measure(request_.arena, request_.stream);
  view_.live = arena.live;
  view_.unused = arena.backed - arena.live;
  view_.blocked = arena.blocked;
  view_.others_free = view_.unused.Beyond(arena.settled + arena.blocked + arena.own);
  view_.contended = arena.contended;
  if (!freed_at_start_) freed_at_start_ = arena.all_freed;
  view_.freed_meanwhile = arena.all_freed != *freed_at_start_;
  view_.capturing = progress_.capturing;
  view_.physical = chunks_.held(request_.arena.kind.location);
  view_.capacity = remapper_.capacity();
  view_.missing = remapper_.missing();
  return view_;
}

MissView::Memory Miss::CountMemory(bool with_occupied) const {
  const Occupancy occupancy = with_occupied ? CountOccupancy(parts_.heap) : Occupancy();
  return {.free_chunks =
              CountFreeChunks(parts_.heap, chunks_.table(), request_.arena.kind.location).all(),
          .occupied = occupancy.live + occupancy.pinned};
}

void Miss::ResumeHits() {
  if (std::exchange(hits_stopped_, false)) parts_.heap.Divert(-1);
}

void Miss::StartOnDevice() {
  request_.arena = first_arena_;
  if (ChoosesArena()) {
    untried_arenas_ = parts_.heap.ArenasOf(request_.pool.id);
    std::erase_if(untried_arenas_,
                  [&](ArenaRef arena) { return arena == first_arena_ || arena.kind.on_host(); });
  }
  LookAtArena();
}

void Miss::LookAtArena() {
  view_.on_host = request_.arena.kind.on_host();
  view_.chunk_size = request_.arena.chunk_size();
  view_.cached = parts_.heap.PlacesFor(request_.arena, request_.size);
  view_.other_cache_waits =
      !view_.streams_may_wait &&
      absl::c_any_of(parts_.heap.ArenasOf(request_.pool.id), [&](ArenaRef other) {
        return other != request_.arena &&
               parts_.heap.WithCache(other, std::mem_fn(&PlacementCache::waits));
      });
}

bool Miss::TakeFreeRange() {
  if (!request_.anywhere()) return false;
  const Taken taken = parts_.heap.TakeBestFit(request_.arena, request_);
  return Serve(static_cast<bool>(taken), taken);
}

bool Miss::Serve(bool served, Taken block) {
  block_ = block;
  return served_ = served;
}

}  // namespace unfrag::internal
