#include "lib/allocator/assembly.h"

#include <algorithm>
#include <functional>

#include "absl/algorithm/container.h"
#include "lib/allocator/release.h"
#include "lib/base/status.h"

namespace unfrag::internal {
namespace {

// Addresses are cheap, and moving chunks needs room to move them to. The default pool gets enough
// at once; other pools may be many, so they start small and double.
Bytes PreferredRegionSize(const Engine& engine, const Request& request) {
  if (request.pool->purpose == Pool::Purpose::kDedicatedBlock) return request.size;
  Bytes least = request.arena->chunk_size() * 16;
  if (request.pool->id == PoolId::kDefault) {
    least =
        request.arena == &request.pool->large ? engine.device_bytes * 4 : engine.device_bytes / 16;
  }
  return std::min(kMaxBytes, std::max({least, request.arena->reserved_bytes(), request.size * 2}));
}

// In a new region, where nothing is mapped yet.
Bytes ChunksNeeded(const Request& request) {
  const Bytes chunk = request.arena->chunk_size();
  // If the chunk size is no power of two, an aligned block may have to start inside a chunk.
  const Bytes common = chunk.LargestPowerOfTwoFactor();
  const Bytes lead = request.alignment > common ? chunk - common : Bytes();
  return Range::At(request.at.value_or(Address()), lead + request.size).Outer(chunk).size();
}

}  // namespace

bool Assembly::TakeFreeRange() {
  if (!request_.anywhere()) return false;
  const Guard hot(engine_.hot);
  block_ = request_.arena->TakeAligned(request_.size, request_.alignment, request_.stream,
                                       Arena::kFullSearch);
  return block_ != nullptr;
}

bool Assembly::Revive() {
  engine_.slow.AssumeHeld();
  const Guard hot(engine_.hot);
  const Donors donors = GatherDonors();
  const Scene scene = {*request_.arena, engine_.chunks.table(), donors, nullptr, request_.stream};
  std::optional<Plan> plan = PlanFixed(scene, {}).value_or(std::nullopt);
  if (!plan || !absl::c_all_of(plan->fills, std::mem_fn(&Fill::revive))) return false;
  Move move = Claim(*std::move(plan));
  Commit(move);
  return true;
}

absl::Status Assembly::MeasureCapacity() {
  engine_.slow.AssumeHeld();
  UNFRAG_ASSIGN(const Driver::MemoryInfo memory, engine_.driver->GetMemoryInfo());
  promised_ = engine_.Capacity(memory);
  return absl::OkStatus();
}

Bytes Assembly::room() const {
  engine_.slow.AssumeHeld();
  return capacity().Beyond(engine_.chunks.physical());
}

absl::StatusOr<bool> Assembly::Assemble(Bytes remap_above, Bytes limit) {
  engine_.slow.AssumeHeld();

  for (bool region_added = false;;) {
    const Bytes physical = engine_.chunks.physical();
    const Bytes most = std::min(limit, capacity()).Beyond(physical);
    UNFRAG_ASSIGN(std::optional<Move> move,
                  Prepare({std::min(most, remap_above.Beyond(physical)), most}));
    if (!move) {
      const bool lacks_only_addresses = missing_ <= most && request_.anywhere();
      if (!lacks_only_addresses || std::exchange(region_added, true)) return false;
      address_error_ = AddRegion();
      if (!address_error_.ok()) return false;
      continue;
    }

    const absl::Status status = Complete(*move);
    if (status.ok()) return true;
    if (!absl::IsResourceExhausted(status) || move->wanted_growth().empty()) return status;
    // Someone else took the memory, or the page tables need some. Plan again for less.
    constexpr int kPatience = 4;
    const Bytes less =
        std::min(move->achieved_growth(), move->wanted_growth() - request_.arena->chunk_size());
    ceiling_ = physical + (++refusals_ < kPatience ? less : Bytes());
    driver_refusal_ = status;
  }
}

absl::StatusOr<std::optional<Move>> Assembly::Prepare(Growth growth) {
  engine_.slow.AssumeHeld();
  const Guard hot(engine_.hot);
  const Donors donors = GatherDonors();
  const Scene scene = {*request_.arena, engine_.chunks.table(), donors,
                       outlook_.capturing ? nullptr : &outlook_.done, request_.stream};
  missing_ = ChunksNeeded(request_).Beyond(donors.total());

  std::optional<Plan> plan;
  if (request_.anywhere()) {
    plan = PlanCheapest(scene, FindWindows(scene, request_.size, request_.alignment), growth);
  } else if (request_.at) {
    UNFRAG_ASSIGN(plan, PlanFixed(scene, growth));
  } else {
    plan = PlanFills(scene, request_.slots, {}, growth);
  }
  if (!plan) return std::nullopt;
  return Claim(*std::move(plan));
}

Donors Assembly::GatherDonors() {
  // A graph replays on streams that the allocator never sees, so order on this one is not enough.
  const StreamId taker = request_.pool->pinned() ? StreamId::kNone : request_.stream;
  return {engine_.options.remap ? engine_.books.LendingArenas() : std::vector<Arena*>(),
          engine_.chunks.table(), request_.arena->kind(), taker};
}

Move Assembly::Claim(Plan plan) {
  for (const Extent& extent : plan.evictions) {
    engine_.books.Note(Event::Kind::kVacate, extent.range, request_.stream, extent.arena->pool());
  }
  Move move(std::move(plan), *request_.arena, engine_.chunks);
  move.Claim();
  return move;
}

absl::StatusOr<std::optional<Plan>> Assembly::PlanFixed(const Scene& scene, Growth growth) const {
  const Range block = Range::At(*request_.at, request_.size);
  Span* first = scene.arena.VacancyAt(block.begin);
  bool usable = true;
  for (const Span* span = first; span == nullptr || span->address < block.end; span = span->after) {
    if (span == nullptr || span->Is(Span::State::kLive) || span->Is(Span::State::kEdge)) {
      return absl::InvalidArgumentError("the range is not free, or not all within the pool");
    }
    usable &= span->pending.UsableBy(request_.stream);
  }
  return usable ? PlanAt(scene, block, first, growth) : std::nullopt;
}

absl::Status Assembly::Complete(Move& move) {
  engine_.slow.AssumeHeld();
  absl::Status status = move.Map();
  const Guard hot(engine_.hot);
  status.ok() ? Commit(move) : move.Abort();
  return status;
}

void Assembly::Commit(Move& move) {
  block_ = move.Commit();
  NoteFills(move);
  engine_.churn += move.churn();
  if (!engine_.options.remap || !request_.anywhere() || !request_.pool->lends()) return;
  request_.arena->routine().NoteMappings(move.achieved_growth(), move.churn());
}

void Assembly::NoteFills(const Move& move) {
  const Bytes slot = request_.arena->chunk_size();
  const std::vector<Fill>& fills = move.plan().fills;
  for (auto fill = fills.begin(); fill != fills.end();) {
    const bool grown = fill->chunk == nullptr;
    Range run = {fill->slot, fill->slot};
    for (; fill != fills.end() && fill->slot == run.end && (fill->chunk == nullptr) == grown;
         ++fill)
      run.end += slot;
    if (!grown) engine_.books.counters.remapped_bytes += run.size().count();
    engine_.books.Note(grown ? Event::Kind::kGrow : Event::Kind::kRemap, run, request_.stream,
                       request_.pool->id);
  }
}

absl::Status Assembly::AddRegion() {
  engine_.slow.AssumeHeld();
  Arena& arena = *request_.arena;
  const Bytes least =
      request_.size + (request_.alignment > kBlockStep ? request_.alignment : Bytes());
  const Bytes preferred = PreferredRegionSize(engine_, request_);
  absl::StatusOr<Range> range = engine_.chunks.Reserve(least, preferred, arena.chunk_size());
  if (!range.ok() && !outlook_.capturing && ReclaimAddresses(engine_, outlook_.done).ok()) {
    range = engine_.chunks.Reserve(least, preferred, arena.chunk_size());
  }
  if (!range.ok()) return range.status();
  const Guard hot(engine_.hot);
  arena.AddRegion(*range);
  return absl::OkStatus();
}

}  // namespace unfrag::internal
