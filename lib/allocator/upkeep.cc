#include "lib/allocator/upkeep.h"

#include <poll.h>

#include <algorithm>
#include <functional>

#include "absl/algorithm/container.h"
#include "lib/allocator/census.h"
#include "lib/allocator/release.h"
#include "lib/base/status.h"
#include "lib/compaction/homecoming.h"

namespace unfrag::internal {
namespace {

// Aliases save driver calls when they are revived, and cost only page-table entries.
constexpr size_t kAliasesPerChunk = 2;
constexpr size_t kAliasesAlwaysKept = 1024;
constexpr size_t kRoutineAliasFactor = 4;

void NoteHostWait(Engine& engine) {
  const Guard hot(engine.hot);
  ++engine.books.counters.host_waits;
  engine.books.Note(Event::Kind::kHostWait);
}

void EndFinishedExports(Engine& engine) ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow) {
  std::vector<pollfd> pipes;
  for (const Lease& lease : engine.leases) pipes.push_back({.fd = lease.pipe.get()});
  if (pipes.empty() || poll(pipes.data(), pipes.size(), 0) <= 0) return;
  for (size_t i = pipes.size(); i-- > 0;) {
    if ((pipes[i].revents & POLLHUP) == 0) continue;
    const Address address = engine.leases[i].block;
    engine.leases.erase(engine.leases.begin() + static_cast<ptrdiff_t>(i));
    const Guard hot(engine.hot);
    Span* block = engine.books.BlockAt(address);
    BlockNotes& notes = engine.books.NotesOf(block);
    if (--notes.exports > 0) continue;
    engine.books.counters.exported_bytes -= block->live.requested;
    if (notes.awaits_exports) engine.books.Discharge(block);
  }
}

void Settle(Engine& engine, const Outlook& outlook, StreamId viewer, Settling settling)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow) {
  const bool shared =
      settling == Settling::kEverything || engine.options.reuse != Reuse::kSameStream;
  const auto revised = [&](Pending pending, bool may_settle) {
    if (may_settle && outlook.done.Covers(pending)) return Pending();
    if (viewer != StreamId::kNone && pending.owner == viewer)
      pending.owner_ready |= outlook.ordered.CoversDeclared(pending);
    return pending;
  };
  for (const auto& [serial, chunk] : engine.chunks.table().spares())
    chunk->pending = revised(chunk->pending, shared);
  const Guard hot(engine.hot);
  for (const auto& [id, pool] : engine.books.pools()) {
    const bool may_settle = shared || pool->dead();
    for (Arena* arena : pool->arenas()) {
      arena->RevisePending([&](const Span& span) { return revised(span.pending, may_settle); });
    }
  }
}

// Holes multiply when chunks are scavenged around pending memory at the limit. Any other layout,
// and one that no longer costs driver calls, is better left alone.
void CloseHoles(Engine& engine) ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow) {
  if (!engine.crowded || std::exchange(engine.churn_at_homecoming, engine.churn) == engine.churn)
    return;
  const Guard hot(engine.hot);
  Arena& arena = engine.books.default_pool().large;
  if (arena.routine().followed()) return;
  for (const auto& [from, to] : SendChunksHome(arena, engine.chunks.table())) {
    engine.books.counters.remapped_bytes += to.size().count();
    engine.books.Note(Event::Kind::kVacate, from);
    engine.books.Note(Event::Kind::kRemap, to);
  }
}

// A routine lives on aliases, and may keep more. Those that it leaves go a batch at a time.
absl::Status BoundAliases(Engine& engine, const Progress& done)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow) {
  const ChunkTable& table = engine.chunks.table();
  const size_t count = table.aliases().size();
  const size_t bound = kAliasesAlwaysKept + kAliasesPerChunk * table.chunks().size();
  if (count <= bound) return absl::OkStatus();
  {
    const Guard hot(engine.hot);
    const std::vector<Routine*> routines = engine.books.Routines();
    const bool followed = absl::c_any_of(routines, std::mem_fn(&Routine::followed));
    if (followed && count <= kRoutineAliasFactor * bound) return absl::OkStatus();
    for (Routine* routine : routines) routine->GiveUp();
  }
  return RetireAliases(engine, done, count - bound / 4);
}

absl::Status FenceAndShrink(Engine& engine) ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow) {
  const Bytes keep = std::min(Bytes(Decide(engine).release_above_bytes), engine.budget);
  const bool too_large = engine.chunks.physical() > keep;
  bool worthwhile = too_large || !engine.leases.empty();
  {
    const Guard hot(engine.hot);
    for (const auto& [id, pool] : engine.books.pools()) worthwhile |= pool->dead();
  }
  if (!worthwhile) return engine.streams.Poll(StreamId::kNone).status();
  UNFRAG_ASSIGN(
      const Outlook outlook,
      CatchUp(engine, StreamId::kNone, too_large ? Settling::kEverything : Settling::kByRule));
  return outlook.capturing ? absl::OkStatus() : ReleaseChunks(engine, keep);
}

}  // namespace

absl::StatusOr<Outlook> CatchUp(Engine& engine, StreamId viewer, Settling settling) {
  EndFinishedExports(engine);
  UNFRAG_ASSIGN(const Outlook outlook, engine.streams.Poll(viewer));
  Settle(engine, outlook, viewer, settling);
  if (outlook.capturing) return outlook;

  // These chores can wait, so their failure must not fail a request. Trim reports it.
  RemoveDeadPools(engine, outlook.done).IgnoreError();
  BoundAliases(engine, outlook.done).IgnoreError();
  return outlook;
}

absl::StatusOr<Outlook> WaitAndCatchUp(Engine& engine, StreamId viewer) {
  UNFRAG_ASSIGN(const bool waited, engine.streams.WaitOnHost());
  if (waited) NoteHostWait(engine);
  return CatchUp(engine, viewer, Settling::kEverything);
}

absl::Status WaitForDevice(Engine& engine) {
  UNFRAG_ASSIGN(const Outlook outlook, engine.streams.Poll(StreamId::kNone));
  if (outlook.capturing)
    return absl::FailedPreconditionError(
        "cannot wait for the device while a graph is being captured");
  UNFRAG_TRY(engine.driver->SynchronizeContext());
  NoteHostWait(engine);
  engine.after_device_wait.clear();
  return engine.streams.WaitOnHost().status();  // For streams of other devices.
}

Policy::Decision Decide(Engine& engine, uint64_t request_bytes, Bytes blocked) {
  Policy::Figures figures = {.request_bytes = request_bytes,
                             .physical_bytes = engine.chunks.physical().count(),
                             .budget_bytes = engine.budget.count(),
                             .blocked_bytes = blocked.count(),
                             .churn_bytes = engine.churn.count()};
  {
    const Guard hot(engine.hot);
    figures.live_bytes = engine.books.counters.live_bytes;
    figures.peak_live_bytes =
        std::max(engine.books.peak_live_since_trim, figures.live_bytes + request_bytes);
  }
  const Policy::Decision decision = engine.policy->Decide(figures);
  const uint64_t most_held =
      figures.physical_bytes + Bytes(request_bytes).RoundUp(engine.large_kind.size).count();
  const Guard hot(engine.hot);
  engine.books.tidy_timer.SetWatchful(most_held > decision.release_above_bytes ||
                                      figures.physical_bytes > figures.budget_bytes);
  return decision;
}

absl::Status Trim(Engine& engine, Bytes keep) {
  UNFRAG_ASSIGN(Outlook outlook, CatchUp(engine, StreamId::kNone, Settling::kEverything));
  if (outlook.capturing) return absl::OkStatus();
  if (!engine.after_device_wait.empty()) UNFRAG_TRY(WaitForDevice(engine));
  UNFRAG_TRY(ReleaseChunks(engine, keep));
  if (engine.chunks.physical() > keep && !TakeCensus(engine).pending.empty()) {
    UNFRAG_ASSIGN(outlook, WaitAndCatchUp(engine, StreamId::kNone));
    if (outlook.capturing) return absl::OkStatus();
    UNFRAG_TRY(ReleaseChunks(engine, keep));
  }
  {
    const Guard hot(engine.hot);
    engine.books.peak_live_since_trim = engine.books.counters.live_bytes;
    for (Routine* routine : engine.books.Routines()) routine->Forget();
  }
  engine.crowded = false;
  engine.churn = engine.churn_at_homecoming = Bytes();
  UNFRAG_TRY(RetireAliases(engine, outlook.done, 0));
  return ReleaseRegions(engine, outlook.done);
}

void DoChores(Engine& engine, Chores chores) {
  if (chores.tidy && engine.slow.TryLock()) {
    CloseHoles(engine);
    FenceAndShrink(engine).IgnoreError();
    engine.slow.Unlock();
  } else if (!chores.fence.empty()) {
    engine.streams.FenceAttached(chores.fence).IgnoreError();
  }
}

}  // namespace unfrag::internal
