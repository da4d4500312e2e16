// A sleeping pool keeps its spans, and has no chunks under them.

#include "unfrag/sleep.h"

#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "lib/core/allocator/core.h"
#include "lib/core/base/status.h"

namespace unfrag {
namespace internal {
namespace {

// A block may be freed at any moment, so copying works from this instead of from its span.
struct Sleeper {
  Range range;
  std::shared_ptr<void> saved;
};

absl::StatusOr<PoolRules> FindPoolThatMaySleep(const Heap& heap, PoolId id) {
  if (id == PoolId::kDefault)
    return absl::InvalidArgumentError("the default pool cannot sleep: use one from CreatePool");
  const std::optional<PoolRules> pool = heap.FindPool(id);
  if (pool && pool->purpose == PoolRules::Purpose::kGrowableBuffer && !pool->released) return *pool;
  return heap.FindGeneralPool(id);
}

absl::StatusOr<std::vector<Sleeper>> SleepersOf(const Heap& heap, PoolId pool) {
  std::vector<Sleeper> sleepers;
  for (const RegionRecord& region : heap.Regions(pool)) {
    for (const SpanRecord& span : region.spans) {
      if (span.state != Span::State::kLive) continue;
      if (span.exported) {
        return absl::FailedPreconditionError(
            absl::StrFormat("the pool cannot sleep: its block at %p is exported to another process",
                            span.range.begin.pointer()));
      }
      sleepers.push_back({Range::At(span.range.begin, Bytes(span.requested)), span.saved});
    }
  }
  return sleepers;
}

void SetPoolAsleep(Heap& heap, PoolId pool, bool asleep) {
  heap.ChangePool(pool, [&](PoolRules& rules) { rules.asleep = asleep; });
}

absl::Status Save(const Driver& driver, std::vector<Sleeper>& sleepers) {
  for (auto& [range, saved] : sleepers) {
    saved.reset(std::malloc(range.size().count()), std::free);
    if (saved == nullptr)
      return absl::ResourceExhaustedError("out of host memory for the pool's contents");
    UNFRAG_TRY(driver.CopyToHost(saved.get(), range));
  }
  return absl::OkStatus();
}

absl::Status Restore(const Driver& driver, const std::vector<Sleeper>& sleepers) {
  bool copied = false;
  for (const auto& [range, saved] : sleepers) {
    if (saved == nullptr) continue;
    UNFRAG_TRY(driver.CopyToDevice(range, saved.get()));
    copied = true;
  }
  return copied ? driver.Synchronize(driver.Local(nullptr)) : absl::OkStatus();
}

absl::Status SleepPool(Core& core, PoolId id, Contents contents) {
  UNFRAG_TRY(core.CheckUsable());
  Heap& heap = core.heap();
  const auto backing = core.backing();
  UNFRAG_TRY(backing->settler().Poll().status());
  UNFRAG_ASSIGN(const PoolRules pool, FindPoolThatMaySleep(heap, id));
  if (pool.asleep) return absl::OkStatus();
  if (pool.registrations > 0) {
    return absl::FailedPreconditionError(
        "the pool cannot sleep: its pages are registered, and new ones would not be");
  }

  SetPoolAsleep(heap, id, true);  // Closes the pool to new blocks.
  absl::Cleanup reopen = [&] { SetPoolAsleep(heap, id, false); };
  UNFRAG_ASSIGN(std::vector<Sleeper> sleepers, SleepersOf(heap, id));
  UNFRAG_TRY(backing->WaitForDevice());
  if (contents == Contents::kKeep) UNFRAG_TRY(Save(core.parts().driver, sleepers));
  std::move(reopen).Cancel();

  for (const auto& [range, saved] : sleepers) heap.SetAsleep(range.begin, true, saved);
  for (const ArenaRef arena : heap.ArenasOf(id)) {
    if (!pool.has_graphs())
      heap.RevisePending(arena, [](Range, const Pending&) { return Pending(); });
  }
  backing->Unback(id, {});
  return absl::OkStatus();
}

absl::Status WakePool(Core& core, PoolId id) {
  UNFRAG_TRY(core.CheckUsable());
  Heap& heap = core.heap();
  StreamTracker& streams = core.parts().streams;
  const auto backing = core.backing();
  UNFRAG_ASSIGN(const PoolRules pool, FindPoolThatMaySleep(heap, id));
  if (!pool.asleep) return absl::OkStatus();
  UNFRAG_ASSIGN(const StreamProgress progress, streams.Poll(StreamId::kNone));
  if (progress.capturing)
    return absl::FailedPreconditionError("cannot wake a pool while a graph is being captured");

  UNFRAG_TRY(backing->Back(pool));
  // Only now, as a block that has been freed meanwhile may have no chunks.
  const std::vector<Sleeper> sleepers = *SleepersOf(heap, id);
  if (absl::Status status = Restore(core.parts().driver, sleepers); !status.ok()) {
    backing->Unback(id, streams.LegacyWork());  // Earlier copies may still run.
    return status;
  }
  for (const Sleeper& sleeper : sleepers) heap.SetAsleep(sleeper.range.begin, false, nullptr);
  SetPoolAsleep(heap, id, false);
  return absl::OkStatus();
}

}  // namespace
}  // namespace internal

absl::Status Sleep(Allocator& allocator, PoolId pool, Contents contents) {
  return internal::SleepPool(*internal::Core::Of(allocator), pool, contents);
}

absl::Status Wake(Allocator& allocator, PoolId pool) {
  return internal::WakePool(*internal::Core::Of(allocator), pool);
}

}  // namespace unfrag
