#include "lib/core/allocator/settler.h"

#include <chrono>
#include <thread>

#include "absl/algorithm/container.h"
#include "lib/core/allocator/reclaimer.h"
#include "lib/core/base/status.h"

namespace unfrag::internal {

absl::StatusOr<StreamProgress> Settler::Fence(StreamId viewer, Settling settling) {
  const bool whole_device = parts_.streams.expects_unseen_work() &&
                            settling != Settling::kAfterWait &&
                            (settling != Settling::kByRule || WantedElsewhere(viewer));
  UNFRAG_ASSIGN(StreamProgress progress, parts_.streams.Poll(viewer, whole_device));
  progress.kept = captures_.KeptMemory(progress.done);
  return progress;
}

absl::StatusOr<StreamProgress> Settler::Poll(StreamId viewer, Settling settling) {
  const std::vector<Address> ended = parts_.leases.Lock()->TakeEnded();
  for (const Address block : ended) parts_.heap.EndExport(block);
  UNFRAG_ASSIGN(const StreamProgress progress, Fence(viewer, settling));
  parts_.heap.NotePoll();
  const auto arenas = parts_.heap.ListedArenas();
  Settle(arenas, progress, viewer, settling);
  if (progress.capturing) return progress;

  // These can wait, so their failure must not fail a request. Trim reports it.
  Reclaimer reclaimer(parts_, chunks_);
  reclaimer.RemoveDeadPools(arenas, progress).IgnoreError();
  const size_t most = MostAliases(chunks_.table().chunks().size());
  if (chunks_.table().aliases().size() > most)
    reclaimer.RetireAliases(progress, most - most / 4).IgnoreError();
  return progress;
}

absl::Status Settler::WaitForDevice() {
  UNFRAG_ASSIGN(const StreamProgress progress, parts_.streams.Poll(StreamId::kNone));
  if (progress.capturing) {
    return absl::FailedPreconditionError(
        "cannot wait for the device while a graph is being captured");
  }
  const Tick tick = parts_.streams.now();
  UNFRAG_TRY(parts_.streams.WaitForDevice());
  device_waited_through_ = tick;
  NoteHostWait();
  return AwaitDepartingGraphs();
}

absl::StatusOr<StreamProgress> Settler::WaitAndFlush(StreamId viewer) {
  if (parts_.streams.expects_unseen_work() || !captures_.KeptMemory().owners.empty()) {
    UNFRAG_TRY(WaitForDevice());
  } else {
    UNFRAG_TRY(parts_.streams.Poll(viewer).status());
    UNFRAG_ASSIGN(const bool waited, parts_.streams.WaitOnHost());
    if (waited) NoteHostWait();
  }
  return Flush(viewer);
}

absl::StatusOr<StreamProgress> Settler::Flush(StreamId viewer) {
  captures_.Flush(device_waited_through_);
  return Poll(viewer, Settling::kAfterWait);
}

// A fence on the whole device would end a capture that nobody announced. So a program that uses one
// stream and one pool never gets one: its memory has nowhere else to go.
bool Settler::WantedElsewhere(StreamId viewer) {
  const StreamSet owners = parts_.heap.activity().owners;
  StreamSet takers = owners;
  if (viewer != StreamId::kNone) takers |= StreamSet(viewer);
  if (takers.size() > 1 && !captures_.KeptMemory().owners.Includes(owners)) return true;
  return absl::c_any_of(parts_.heap.ListedArenas(), [](const ListedArena& listed) {
    return listed.lends && listed.arena.pool != PoolId::kDefault;
  });
}

void Settler::Settle(absl::Span<const ListedArena> arenas, const StreamProgress& progress,
                     StreamId viewer, Settling settling) {
  const bool shared = settling == Settling::kEverything || settling == Settling::kAfterWait ||
                      parts_.options.reuse != Reuse::kSameStream;
  const auto revised = [&](Pending work, bool ended) {
    if (ended) return Pending();
    if (viewer != StreamId::kNone && work.owner == viewer)
      work.owner_ready |= progress.ordered.CoversDeclared(work);
    return work;
  };
  chunks_.table().ReviseSpares([&](const Chunk& chunk) {
    return revised(chunk.pending, shared && progress.HasEnded(chunk.pending));
  });
  for (const ListedArena& listed : arenas) {
    const ArenaFigures figures = parts_.heap.Measure(listed.arena);
    // Every launch of a graph uses its pool's free memory again.
    const bool none_ended =
        listed.has_graphs || progress.done.passed_by_all() < figures.oldest_tick;
    if (none_ended && figures.blocked.empty()) continue;
    const auto revise = [&](Range, const Pending& work) {
      // A framework frees a deleted pool at once, but keeps a graph's until its cache is emptied.
      if (listed.deleted) return revised(work, progress.done.Covers(work));
      return revised(work, (shared || listed.dead) && !none_ended && progress.HasEnded(work));
    };
    parts_.heap.RevisePending(listed.arena, revise, /*blocked_only=*/none_ended);
  }
}

// The driver tells of a graph's end from a thread of its own, some time after its last launch
// (rule 57). A framework releases a pool only as it destroys the graphs, so there it pays to sleep.
absl::Status Settler::AwaitDepartingGraphs() {
  constexpr int kQuickTries = 8;
  constexpr int kMostNaps = 250;
  const auto worth_a_nap = [&](PoolId pool) {
    return parts_.streams.expects_unseen_work() && !awaited_in_vain_.contains(pool);
  };
  std::vector<PoolId> pools = captures_.DepartingPools();
  for (int tries = 0; !pools.empty() && tries < kQuickTries + kMostNaps; ++tries) {
    if (tries >= kQuickTries) {
      if (absl::c_none_of(pools, worth_a_nap)) break;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    UNFRAG_TRY(parts_.driver.WaitForDevice());
    pools = captures_.DepartingPools();
  }
  awaited_in_vain_ = {pools.begin(), pools.end()};
  return absl::OkStatus();
}

void Settler::NoteHostWait() {
  ++parts_.counters.Lock()->host_waits;
  parts_.journal.Add(Event::Kind::kHostWait);
}

}  // namespace unfrag::internal
