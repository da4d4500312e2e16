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

absl::StatusOr<PoolRules> FindPoolThatMaySleep(const Heap& heap, PoolId id) {
  if (id == PoolId::kDefault)
    return absl::InvalidArgumentError("the default pool cannot sleep: use one from CreatePool");
  const std::optional<PoolRules> pool = heap.FindPool(id);
  if (pool && pool->purpose == PoolRules::Purpose::kGrowableBuffer && !pool->released) return *pool;
  return heap.FindGeneralPool(id);
}

// A block may be freed at any moment, so copying works from these.
std::vector<SpanRecord> BlocksOf(const Heap& heap, PoolId pool) {
  std::vector<SpanRecord> blocks = heap.Spans(pool);
  std::erase_if(blocks, [](const SpanRecord& span) { return !span.live(); });
  return blocks;
}

void SetPoolAsleep(Heap& heap, PoolId pool, bool asleep) {
  heap.ChangePool(pool, [&](PoolRules& rules) { rules.asleep = asleep; });
}

absl::Status Save(const Driver& driver, SpanRecord& block) {
  block.extras.saved.reset(std::malloc(block.requested), std::free);
  if (block.extras.saved == nullptr)
    return absl::ResourceExhaustedError("out of host memory for the pool's contents");
  return driver.CopyToHost(block.extras.saved.get(),
                           Range::At(block.range.begin, Bytes(block.requested)));
}

absl::Status Restore(const Driver& driver, const std::vector<SpanRecord>& blocks) {
  bool copied = false;
  for (const SpanRecord& block : blocks) {
    if (block.extras.saved == nullptr) continue;
    UNFRAG_TRY(driver.CopyToDevice(Range::At(block.range.begin, Bytes(block.requested)),
                                   block.extras.saved.get()));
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
  std::vector<SpanRecord> blocks = BlocksOf(heap, id);
  for (const SpanRecord& block : blocks) {
    if (block.extras.exports == 0) continue;
    return absl::FailedPreconditionError(
        absl::StrFormat("the pool cannot sleep: its block at %p is exported to another process",
                        block.range.begin.pointer()));
  }
  UNFRAG_TRY(backing->WaitForDevice());
  for (SpanRecord& block : blocks) {
    if (contents == Contents::kKeep) UNFRAG_TRY(Save(core.parts().driver, block));
  }
  std::move(reopen).Cancel();

  for (const SpanRecord& block : blocks)
    heap.SetAsleep(block.range.begin, true, block.extras.saved);
  for (const ArenaRef arena : pool.arenas) {
    if (!pool.has_graphs())
      heap.RevisePending(arena, [](Range, const Pending&) { return Pending(); });
  }
  backing->Unback(pool, {});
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

  Pending copies;
  absl::Cleanup undo = [&] { backing->Unback(pool, copies); };
  UNFRAG_TRY(backing->Back(pool));
  // Only now, as a block that has been freed meanwhile may have no chunks.
  const std::vector<SpanRecord> blocks = BlocksOf(heap, id);
  if (absl::Status status = Restore(core.parts().driver, blocks); !status.ok()) {
    copies = streams.LegacyWork();  // Earlier ones may still run.
    return status;
  }
  std::move(undo).Cancel();
  for (const SpanRecord& block : blocks) heap.SetAsleep(block.range.begin, false, nullptr);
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
