#include "lib/core/allocator/miss.h"

#include <algorithm>

#include "lib/core/base/status.h"

namespace unfrag::internal {

Miss::Miss(Parts& parts, ChunkStore& chunks, Settler& settler, Captures& captures,
           FootprintPolicy& policy, const Request& request)
    : parts_(parts),
      chunks_(chunks),
      settler_(settler),
      captures_(captures),
      policy_(policy),
      request_(request),
      first_arena_(request.arena),
      first_new_chunk_(chunks.table().next_serial()),
      remapper_(parts, chunks, policy, request_, progress_),
      waiter_(parts, chunks.table(), request_, progress_) {}

Miss::~Miss() {
  parts_.heap.Divert(Diversion::kContestedMiss, false);
  const auto& spares = chunks_.table().spares();
  std::vector<const Chunk*> unused;
  std::for_each(spares.lower_bound(first_new_chunk_), spares.end(),
                [&](const auto& spare) { unused.push_back(spare.second); });
  for (const Chunk* chunk : unused) chunks_.Release(chunk).IgnoreError();
}

template <typename Step>
bool Miss::Try(Step step) {
  if (!status_.ok()) return false;
  const absl::StatusOr<bool> result = step();
  status_ = result.status();
  return result.value_or(false);
}

bool Miss::Poll() {
  return !Try([&]() -> absl::StatusOr<bool> {
    UNFRAG_ASSIGN(progress_, settler_.Poll(request_.stream));
    capacity_.reset();
    return true;
  });
}

bool Miss::ReuseFree() {
  const auto reuse = [&]() -> absl::StatusOr<bool> {
    for (const ArenaRef arena : waiter_.Sources()) parts_.heap.MergeSettled(arena);
    if (const Address* at = std::get_if<Address>(&request_.target))
      UNFRAG_TRY(waiter_.WaitFor(Range::At(*at, request_.size)));
    if (TakeFreeRange(request_.arena)) return true;
    if (request_.arena.kind == parts_.large_kind()) {
      for (const ArenaRef other : request_.pool.arenas) {
        if (other != request_.arena && other.kind == parts_.regrowth_kind())
          return TakeFreeRange(other);
      }
    }
    return progress_.capturing && request_.pool.pinned() ? ReuseJoined() : false;
  };
  return Try(reuse) || !status_.ok();
}

bool Miss::Map(Bytes remap_above, Bytes limit) {
  if (!Try([&] { return remapper_.Map(remap_above, std::min(limit, Limit())); }))
    return !status_.ok();
  block_ = remapper_.block();
  return true;
}

bool Miss::WaitForRange() {
  return Try([&] { return waiter_.WaitForRange(); }) ? TakeFreeRange(request_.arena)
                                                     : !status_.ok();
}

bool Miss::Enter(Room room) {
  room_ = room;
  untried_arenas_.clear();
  if (!capacity_ && !Try([&] { return MeasureCapacity(); })) return false;
  request_.arena = first_arena_;
  if (room == Room::kRegrowth) {
    if (request_.prefer_growth || !request_.anywhere() || first_arena_.pool != PoolId::kDefault ||
        first_arena_.kind.small_blocks || Limit().empty()) {
      return false;
    }
    request_.arena = parts_.heap.ArenaOfKind(PoolId::kDefault, parts_.regrowth_kind());
    return request_.arena != first_arena_;
  }
  if (room == Room::kHost) {
    parts_.heap.Divert(Diversion::kContestedMiss, false);  // Host chunks take long to make.
    request_.arena = parts_.heap.ArenaOfKind(request_.pool.id, parts_.host_kind());
  } else if ((room == Room::kWholeDevice || policy_.ran_short()) && chooses_arena()) {
    // At the very limit, another arena may still have a gap, or chunks that are small enough.
    for (const ArenaRef arena : request_.pool.arenas) {
      if (arena != first_arena_ && !arena.kind.on_host()) untried_arenas_.push_back(arena);
    }
  }
  return true;
}

bool Miss::NextArena() {
  if (untried_arenas_.empty()) return false;
  request_.arena = untried_arenas_.back();
  untried_arenas_.pop_back();
  return true;
}

bool Miss::WaitForOldest() {
  return Try([&] { return waiter_.WaitForOldest(); });
}

bool Miss::Trade(Bytes keep, Trading trading) {
  if (progress_.capturing || !parts_.options.remap) return false;
  const ChunkKind kind = request_.arena.kind;
  const auto among = [&](ChunkKind other) {
    return !kind.Accepts(other) &&
           (trading == Trading::kAnyChunks || !(kind.small_blocks || other.small_blocks));
  };
  return Try([&]() -> absl::StatusOr<bool> {
    const Bytes before = held();
    UNFRAG_TRY(Reclaimer(parts_, chunks_).ReleaseChunks(keep, kind.location, among));
    return held() != before;
  });
}

bool Miss::WaitOnHost() {
  const Bytes freed = parts_.heap.activity().freed;
  if (progress_.capturing || freed_at_host_wait_ == freed) return false;
  // The wait lets go of what graphs may touch, which a framework does only on a full device.
  if (room_ == Room::kOutsideReserve && !policy_.ran_short() && captures_.AnyGraphLives())
    return false;
  const ArenaFigures arena = parts_.heap.Measure(request_.arena, request_.stream);
  const bool all_usable = arena.backed == arena.live + arena.settled + arena.own;
  if (all_usable && request_.size > Obtainable() && request_.anywhere()) return false;
  if (std::exchange(freed_at_host_wait_, freed))
    parts_.heap.Divert(Diversion::kContestedMiss, true);
  return Try([&]() -> absl::StatusOr<bool> {
    UNFRAG_ASSIGN(progress_, settler_.WaitAndFlush(request_.stream));
    return MeasureCapacity();
  });
}

// The free figure leaves out what the driver can take back, as from an idle cudaMallocAsync pool.
bool Miss::AskDriver() {
  if (!status_.ok() || !Enter(Room::kWholeDevice)) return false;
  const Bytes needed =
      held() +
      request_.size.RoundUp(request_.arena.chunk_size()).Beyond(FreeChunkBytes(Location::kDevice));
  const Bytes headroom(parts_.options.headroom_bytes);
  const Bytes budget = policy_.budget().RoundDown(parts_.granularity.minimum);
  if (needed <= std::max(held(), capacity_->all) ||
      needed > std::min({budget, remapper_.ceiling(), parts_.device_bytes.Beyond(headroom)}) ||
      !chunks_.DriverCanGive(std::min(needed + headroom, budget) - held())) {
    return false;
  }
  return Try([&] { return MeasureCapacity(); });
}

void Miss::SetContended(std::optional<Bytes> bytes_per_poll) {
  parts_.heap.SetContended(request_.arena, bytes_per_poll);
}

MissFigures Miss::Figures() {
  const ArenaFigures arena = parts_.heap.Measure(request_.arena, request_.stream);
  const Activity job = parts_.heap.activity();
  // What other threads have freed since the poll is no sign that their streams lag.
  const Bytes others_free =
      arena.oldest_tick > progress_.fenced
          ? Bytes()
          : arena.backed.Beyond(arena.live + arena.settled + arena.blocked + arena.own);
  return {.size = request_.size,
          .chunk = request_.arena.chunk_size(),
          .held = held(),
          .capacity = Limit(),
          .peak_live = std::max(job.peak, job.live + request_.size),
          .others_free = others_free,
          .missing = remapper_.missing(),
          .capturing = progress_.capturing,
          .contended = arena.contended};
}

Marks Miss::Decide() {
  // Host chunks are dear to make, and no mark applies to them.
  if (room_ == Room::kHost) return {.remap_above = Bytes()};
  if (request_.prefer_growth) return {};
  return parts_.Ask(policy_, chunks_.physical(), Bytes(request_.bytes),
                    parts_.heap.Measure(request_.arena).blocked);
}

bool Miss::Hopeless() {
  const ArenaFigures arena = parts_.heap.Measure(request_.arena);
  const Bytes unused = arena.backed - arena.live;
  // Part-used chunks can help at both ends of the block.
  const Bytes ends =
      request_.pool.pinned() ? unused : std::min(unused, request_.arena.chunk_size() * 2);
  return request_.size > Obtainable() + ends;
}

Bytes Miss::Shortfall() {
  const Bytes chunk = first_arena_.chunk_size();
  const Bytes needed = chunks_.physical() + request_.size.RoundUp(chunk);
  return std::max(chunk,
                  needed.Beyond(capacity_->outside_reserve + FreeChunkBytes(Location::kDevice)));
}

bool Miss::TakeFreeRange(ArenaRef arena) {
  if (request_.anywhere()) block_ = parts_.heap.TakeBestFit(arena, request_);
  return static_cast<bool>(block_);
}

// Takes a free range that side streams used, if they have since joined the stream in its capture.
absl::StatusOr<bool> Miss::ReuseJoined() {
  const auto only_in_graph = [&](Range range, const Pending& work) {
    return work.owner == request_.stream && !captures_.PredatesCapture(request_.pool.id, range);
  };
  StreamSet users;
  for (const Vacancy& span :
       parts_.heap.Copy(request_.arena, {.pending = Bytes(), .usable_by = Lanes::kNobody})) {
    if (only_in_graph(span.range, span.pending)) users |= span.pending.streams;
  }
  if (users.empty()) return false;
  UNFRAG_ASSIGN(const Progress joined, parts_.streams.JoinedInCapture(request_.stream, users));
  const auto revise = [&](Range range, Pending work) {
    work.owner_ready |= only_in_graph(range, work) && joined.CoversDeclared(work);
    return work;
  };
  parts_.heap.RevisePending(request_.arena, revise, /*blocked_only=*/true);
  return TakeFreeRange(request_.arena);
}

absl::StatusOr<bool> Miss::MeasureCapacity() {
  UNFRAG_ASSIGN(const Driver::MemoryInfo memory, parts_.driver.GetMemoryInfo());
  capacity_ = policy_.CapacityWith(chunks_.physical(), memory.free);
  return true;
}

Bytes Miss::Limit() const {
  Bytes limit = capacity_->all;
  if (room_ == Room::kOutsideReserve) limit = capacity_->outside_reserve;
  if (room_ == Room::kRegrowth)
    limit = policy_.RegrowthLimit(*capacity_, first_arena_.chunk_size(), request_.size);
  if (room_ == Room::kHost) limit = Bytes(parts_.options.overflow_bytes);
  return std::min(limit, remapper_.ceiling());
}

// Whether their work has ended or not, and with those that destroyed graphs are about to give up.
Bytes Miss::FreeChunkBytes(Location location) const {
  Bytes free = Reclaimer(parts_, chunks_).CountFree(location).all();
  if (location == Location::kHost || progress_.capturing) return free;
  for (const PoolId id : captures_.DepartingPools()) {
    const PoolRules pool = *parts_.heap.FindPool(id);
    for (const ArenaRef arena : pool.arenas) {
      const ArenaFigures figures = parts_.heap.Measure(arena);
      free += figures.backed - figures.live;
    }
  }
  return free;
}

Bytes Miss::Obtainable() const {
  return (Limit().Beyond(held()) + FreeChunkBytes(request_.arena.kind.location))
      .RoundDown(request_.arena.chunk_size());
}

}  // namespace unfrag::internal
