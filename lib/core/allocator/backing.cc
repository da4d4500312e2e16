// The backing: progress, maintenance and reports.

#include "lib/core/allocator/backing.h"

#include <algorithm>
#include <functional>

#include "absl/algorithm/container.h"
#include "lib/core/allocator/usage.h"
#include "lib/core/base/status.h"
#include "lib/core/compaction/plan.h"

namespace unfrag::internal {

Backing::Backing(const Parts& parts)
    : parts_(parts),
      chunks_(parts.driver, parts.granularity, parts.counters),
      reclaimer_(parts, chunks_),
      captures_(parts),
      policy_(parts.options),
      budget_(parts.options.budget_bytes) {}

bool Backing::Close() {
  // No stream is touched: the host may have destroyed them already.
  const auto wait = [&] {
    UNFRAG_TRY(parts_.driver.SynchronizeContext());
    return parts_.streams.WaitOnHost().status();
  };
  if (captures_.any() || !Retry(wait).ok()) return false;
  destroy_when_idle_.clear();
  chunks_.Clear();
  return true;
}

absl::StatusOr<StreamProgress> Backing::Poll(StreamId viewer, Settling settling) {
  if (exports_ != nullptr) {
    for (const Address block : exports_->TakeEnded()) parts_.heap.EndExport(block);
  }
  UNFRAG_ASSIGN(const StreamProgress progress, parts_.streams.Poll(viewer));

  parts_.heap.NotePoll();
  const std::vector<ListedArena> arenas = parts_.heap.ListedArenas();
  Settle(arenas, progress, viewer, settling);
  if (progress.capturing) return progress;

  // These can wait, so their failure must not fail a request. Trim reports it.
  reclaimer_.RemoveDeadPools(arenas, progress.done).IgnoreError();
  BoundAliases(progress.done).IgnoreError();
  return progress;
}

absl::StatusOr<StreamProgress> Backing::WaitAndPoll(StreamId viewer) {
  UNFRAG_ASSIGN(const bool waited, parts_.streams.WaitOnHost());
  if (waited) NoteHostWait();
  return Poll(viewer, Settling::kEverything);
}

absl::Status Backing::WaitForDevice() {
  UNFRAG_ASSIGN(const StreamProgress progress, parts_.streams.Poll(StreamId::kNone));
  if (progress.capturing) {
    return absl::FailedPreconditionError(
        "cannot wait for the device while a graph is being captured");
  }
  UNFRAG_TRY(parts_.driver.SynchronizeContext());
  NoteHostWait();
  destroy_when_idle_.clear();
  return parts_.streams.WaitOnHost().status();  // For streams of other devices.
}

void Backing::DestroyWhenIdle(std::shared_ptr<void> object) {
  const bool idle =
      !captures_.any() && Retry([&] { return parts_.driver.SynchronizeContext(); }).ok();
  if (!idle) destroy_when_idle_.push_back(std::move(object));
}

absl::Status Backing::EndCapture(Stream stream) {
  UNFRAG_TRY(captures_.End(stream));
  // An import that ended during the capture still holds its exporter's memory. Trim tries again.
  if (!captures_.any() && !destroy_when_idle_.empty()) WaitForDevice().IgnoreError();
  return absl::OkStatus();
}

absl::StatusOr<Bytes> Backing::MeasureCapacity() const {
  UNFRAG_ASSIGN(const Driver::MemoryInfo memory, parts_.driver.GetMemoryInfo());
  return Capacity(memory);
}

FootprintPolicy::Marks Backing::Decide(uint64_t request_bytes, Bytes blocked) const {
  const auto [live, peak] = parts_.heap.LiveAndPeak();
  return policy_.Decide({.request_bytes = request_bytes,
                         .live_bytes = live.count(),
                         .peak_live_bytes = peak.count(),
                         .physical_bytes = chunks_.physical().count(),
                         .budget_bytes = budget_.count(),
                         .blocked_bytes = blocked.count()},
                        Bytes(request_bytes).RoundUp(parts_.large_kind().size));
}

ChunkKind Backing::ChooseChunks(Bytes capacity, Bytes needed, Bytes pool_bytes) {
  return {policy_.ChooseChunkSize({.largest = parts_.large_kind().size,
                                   .granularity = parts_.granularity.minimum,
                                   .capacity = capacity,
                                   .peak = parts_.heap.LiveAndPeak().second,
                                   .needed = needed,
                                   .pool = pool_bytes})};
}

void Backing::Maintain() {
  if (policy_.TakeTurnToRestoreMappings()) RestoreOriginalMappings();
  Shrink().IgnoreError();
}

absl::Status Backing::Trim(Bytes keep) {
  UNFRAG_ASSIGN(StreamProgress progress, Poll(StreamId::kNone, Settling::kEverything));
  if (progress.capturing) return absl::OkStatus();
  if (!destroy_when_idle_.empty()) UNFRAG_TRY(WaitForDevice());
  const auto release = [&] {
    UNFRAG_TRY(reclaimer_.ReleaseChunks(keep, Location::kDevice));
    return reclaimer_.ReleaseChunks(Bytes(), Location::kHost);
  };
  const auto waiting_helps = [&](Location location, Bytes most) {
    return chunks_.held(location) > most &&
           !CountFreeChunks(parts_.heap, chunks_.table(), location).pending.empty();
  };
  UNFRAG_TRY(release());
  if (waiting_helps(Location::kDevice, keep) || waiting_helps(Location::kHost, Bytes())) {
    UNFRAG_ASSIGN(progress, WaitAndPoll(StreamId::kNone));
    if (progress.capturing) return absl::OkStatus();
    UNFRAG_TRY(release());
  }
  policy_.NoteTrim(parts_.heap.LiveAndPeak().second);
  parts_.heap.NoteTrim();
  ForEachCache(std::mem_fn(&PlacementCache::Clear));
  UNFRAG_TRY(reclaimer_.RetireAliases(progress.done, 0));
  return reclaimer_.ReleaseRegions(progress.done);
}

absl::Status Backing::SetBudget(Bytes budget) {
  if (chunks_.physical() > budget) UNFRAG_TRY(Trim(budget));
  budget_ = budget;
  parts_.heap.MaintainEagerly(Decide().maintain_eagerly);
  return absl::OkStatus();
}

std::vector<Handle> Backing::HandlesUnder(Range slots) const {
  std::vector<Chunk*> chunks;
  chunks_.table().ListHomes(slots, chunks);
  std::vector<Handle> handles(chunks.size());
  absl::c_transform(chunks, handles.begin(), std::mem_fn(&Chunk::handle));
  return handles;
}

absl::StatusOr<Usage> Backing::UsageFor(StreamId viewer) const {
  UNFRAG_ASSIGN(const Driver::MemoryInfo memory, parts_.driver.GetMemoryInfo());
  return CountUsage(parts_, chunks_.table(), memory, Capacity(memory), viewer);
}

absl::StatusOr<Situation> Backing::DescribeFor(StreamId viewer) const {
  constexpr size_t kBlocksShown = 5;
  UNFRAG_ASSIGN(const Usage usage, UsageFor(viewer));
  Bytes unjoined;
  for (const ListedArena& listed : parts_.heap.ListedArenas()) {
    if (captures_.any() && !listed.lends) unjoined += parts_.heap.Measure(listed.arena).blocked;
  }
  return Situation{.device = parts_.options.device,
                   .stats = ReadStats(parts_),
                   .usage = usage,
                   .largest_blocks = parts_.heap.LargestBlocks(kBlocksShown),
                   .budget_bytes = budget_.count(),
                   .headroom_bytes = parts_.options.headroom_bytes,
                   .remap = parts_.options.remap,
                   .capturing = captures_.any(),
                   .unjoined_bytes = unjoined.count(),
                   .overflow_cap_bytes = parts_.options.overflow_bytes};
}

absl::StatusOr<Snapshot> Backing::TakeSnapshot() const {
  UNFRAG_ASSIGN(const Usage usage, GetUsage());
  return Snapshot{parts_.options.device, ReadStats(parts_), usage,
                  DescribePools(parts_, chunks_.table())};
}

absl::Status Backing::Audit() const { return AuditParts(parts_, chunks_.table()); }

Bytes Backing::Capacity(const Driver::MemoryInfo& memory) const {
  return std::min(budget_,
                  (chunks_.physical() + memory.free).Beyond(Bytes(parts_.options.headroom_bytes)));
}

void Backing::Settle(const std::vector<ListedArena>& arenas, const StreamProgress& progress,
                     StreamId viewer, Settling settling) {
  const bool shared =
      settling == Settling::kEverything || parts_.options.reuse != Reuse::kSameStream;
  const auto revised = [&](Pending pending, bool may_settle) {
    if (may_settle && progress.done.Covers(pending)) return Pending();
    if (viewer != StreamId::kNone && pending.owner == viewer)
      pending.owner_ready |= progress.ordered.CoversDeclared(pending);
    return pending;
  };
  for (const auto& [serial, chunk] : chunks_.table().spares())
    chunk->pending = revised(chunk->pending, shared);
  for (const ListedArena& listed : arenas) {
    const ArenaFigures figures = parts_.heap.Measure(listed.arena);
    const bool none_ended = progress.done.passed_by_all() < figures.oldest_tick;
    if (none_ended && figures.blocked.empty()) continue;
    const auto revise = [&](Range, const Pending& work) {
      return revised(work, shared || listed.dead);
    };
    parts_.heap.RevisePending(listed.arena, revise, /*blocked_only=*/none_ended);
  }
}

// It takes no driver call.
void Backing::RestoreOriginalMappings() {
  Heap& heap = parts_.heap;
  const ArenaRef arena = heap.ArenaFor(PoolId::kDefault, kMaxBytes);
  if (heap.WithCache(arena, std::mem_fn(&PlacementCache::active))) return;
  ChunkTable& table = chunks_.table();
  const Donors free_chunks(
      heap.Copy(arena, {.pending = arena.chunk_size(), .settled = arena.chunk_size()}), table,
      arena.kind, /*taker=*/std::nullopt);
  std::vector<Relocation> moves =
      PlanOriginalMappings(heap.Copy(arena, {.holes = true}), free_chunks, table);
  heap.Relocate(moves);
  for (const Relocation& move : moves) {
    reclaimer_.MoveOut({move.from});
    for (Address slot = move.to.begin; slot < move.to.end; slot += arena.chunk_size())
      table.MoveIn(slot);
    parts_.counters.Update([&](Stats& stats) { stats.remapped_bytes += move.to.size().count(); });
    parts_.journal.Add(Event::Kind::kRemap, move.to);
  }
}

absl::Status Backing::BoundAliases(const Progress& done) {
  const auto keep = [&](bool caching) {
    const ChunkTable& table = chunks_.table();
    return FootprintPolicy::AliasesToKeep(table.aliases().size(), table.chunks().size(), caching);
  };
  if (!keep(false) || !keep(ForEachCache(std::mem_fn(&PlacementCache::active))))
    return absl::OkStatus();
  ForEachCache(std::mem_fn(&PlacementCache::Drop));
  return reclaimer_.RetireAliases(done, *keep(false));
}

// Fences the streams in any case, so that a later miss finds their work ended.
absl::Status Backing::Shrink() {
  const FootprintPolicy::Marks marks = Decide();
  parts_.heap.MaintainEagerly(marks.maintain_eagerly);
  const Bytes keep = marks.release_above;
  const bool overflow_stopped = OverflowHasStopped();
  const bool too_large = chunks_.physical() > keep || overflow_stopped;
  const bool worthwhile =
      too_large || (exports_ != nullptr && !exports_->empty()) || parts_.heap.AnyPoolIsDead();
  if (!worthwhile) return parts_.streams.Poll(StreamId::kNone).status();
  UNFRAG_ASSIGN(const StreamProgress progress,
                Poll(StreamId::kNone, too_large ? Settling::kEverything : Settling::kByRule));
  if (progress.capturing) return absl::OkStatus();
  if (overflow_stopped) UNFRAG_TRY(reclaimer_.ReleaseChunks(Bytes(), Location::kHost));
  return reclaimer_.ReleaseChunks(keep);
}

bool Backing::OverflowHasStopped() {
  const bool holds_any = !chunks_.held(Location::kHost).empty();
  const Bytes freed =
      parts_.heap.MaintainAtLeastEvery(holds_any ? parts_.device_bytes : Bytes(kUnlimited));
  return holds_any && policy_.TakeTurnToReleaseOverflow(freed, parts_.device_bytes);
}

void Backing::NoteHostWait() {
  parts_.counters.Update([](Stats& stats) { ++stats.host_waits; });
  parts_.journal.Add(Event::Kind::kHostWait);
}

bool Backing::ForEachCache(absl::FunctionRef<bool(PlacementCache&)> use) {
  Heap& heap = parts_.heap;
  bool any = false;
  for (auto pool = heap.FindPool(PoolId::kDefault); pool; pool = heap.NextPool(pool->id)) {
    for (const ArenaRef arena : heap.ArenasOf(pool->id)) any |= heap.WithCache(arena, use);
  }
  return any;
}

}  // namespace unfrag::internal
