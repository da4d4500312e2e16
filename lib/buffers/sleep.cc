// A sleeping pool keeps its spans, and has no chunks under them.

#include "unfrag/sleep.h"

#include <cstdlib>

#include "absl/strings/str_format.h"
#include "lib/allocator/miss.h"
#include "lib/allocator/release.h"
#include "lib/allocator/upkeep.h"
#include "lib/base/status.h"

namespace unfrag {
namespace internal {
namespace {

// A block may be freed at any moment, so copying works from this instead of from its span.
struct Sleeper {
  Range range;
  std::shared_ptr<void> saved;
};

absl::StatusOr<Pool*> FindPoolThatMaySleep(Engine& engine, PoolId id) {
  if (id == PoolId::kDefault)
    return absl::InvalidArgumentError("the default pool cannot sleep: use one from CreatePool");
  const Guard hot(engine.hot);
  Pool* pool = engine.books.FindPool(id);
  if (pool != nullptr && pool->purpose == Pool::Purpose::kGrowableBuffer && !pool->released)
    return pool;
  return engine.books.FindGeneralPool(id);
}

absl::Status CheckMaySleep(Engine& engine, const Pool& pool)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow) {
  if (pool.registrations > 0) {
    return absl::FailedPreconditionError(
        "the pool cannot sleep: its pages are registered, and new ones would not be");
  }
  const Guard hot(engine.hot);
  for (const Lease& lease : engine.leases) {
    if (engine.books.BlockAt(lease.block)->live.arena->pool() != pool.id) continue;
    return absl::FailedPreconditionError(
        absl::StrFormat("the pool cannot sleep: its block at %p is exported to another process",
                        lease.block.pointer()));
  }
  return absl::OkStatus();
}

std::vector<Sleeper> SleepersOf(Engine& engine, Pool& pool) {
  const Guard hot(engine.hot);
  std::vector<const Span*> blocks;
  for (const Arena* arena : pool.arenas()) {
    arena->ForEachSpan([&](const Span* span) {
      if (span->Is(Span::State::kLive)) blocks.push_back(span);
    });
  }
  std::vector<Sleeper> sleepers;
  for (const Span* block : blocks) {
    const BlockNotes* notes = engine.books.FindNotes(block);
    sleepers.push_back({Range::At(block->address, Bytes(block->live.requested)),
                        notes != nullptr ? notes->saved : nullptr});
  }
  return sleepers;
}

void SetAsleep(Engine& engine, Pool& pool, const std::vector<Sleeper>& sleepers, bool asleep) {
  const Guard hot(engine.hot);
  pool.asleep = asleep;
  for (const Sleeper& sleeper : sleepers) {
    Span* block = engine.books.BlockAt(sleeper.range.begin);
    if (block == nullptr) continue;
    engine.books.SetAsleep(block, asleep);
    if (sleeper.saved != nullptr)
      engine.books.NotesOf(block).saved = asleep ? sleeper.saved : nullptr;
  }
}

// After a wait for the device, with the pool closed to new blocks.
void SettleAll(Engine& engine, Pool& pool) {
  const Guard hot(engine.hot);
  for (Arena* arena : pool.arenas()) arena->RevisePending([](const Span&) { return Pending(); });
}

absl::Status Save(const Engine& engine, std::vector<Sleeper>& sleepers) {
  for (auto& [range, saved] : sleepers) {
    saved.reset(std::malloc(range.size().count()), std::free);
    if (saved == nullptr)
      return absl::ResourceExhaustedError("out of host memory for the pool's contents");
    UNFRAG_TRY(engine.driver->CopyToHost(saved.get(), range));
  }
  return absl::OkStatus();
}

// Takes the chunks from under the pool. Any that cannot be released now stay as spares.
void TakeChunks(Engine& engine, Pool& pool, const Pending& pending)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow) {
  std::vector<Chunk*> chunks;
  for (const Arena* arena : pool.arenas()) {
    for (const Arena::Region& region : arena->regions()) {
      engine.chunks.table().ListHomes(region.slots(), chunks);
      engine.chunks.table().MoveOut(region.slots(), pending);
    }
  }
  {
    const Guard hot(engine.hot);
    for (const Chunk* chunk : chunks) {
      engine.books.Note(Event::Kind::kVacate, Range::At(chunk->aliases.back(), chunk->kind.size),
                        StreamId::kNone, pool.id);
    }
  }
  if (pending.settled()) ReleaseSpares(engine, chunks).IgnoreError();
}

absl::Status BackArena(Engine& engine, Pool& pool, Arena& arena)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow) {
  Request request = {.pool = &pool, .arena = &arena};
  {
    const Guard hot(engine.hot);
    // A graph needs its free addresses too. Any other pool needs only its blocks.
    if (!pool.pinned()) Evict(SettledExtents(arena), engine.chunks.table());
    request.slots = arena.BackedSlots();
  }
  request.size = arena.chunk_size() * request.slots.size();
  request.bytes = request.size.count();
  return request.slots.empty() ? absl::OkStatus() : ServeMiss(engine, request).status();
}

absl::Status Restore(const Engine& engine, const std::vector<Sleeper>& sleepers) {
  bool copied = false;
  for (const auto& [range, saved] : sleepers) {
    if (saved == nullptr) continue;
    UNFRAG_TRY(engine.driver->CopyToDevice(range, saved.get()));
    copied = true;
  }
  return copied ? engine.driver->Synchronize(engine.driver->Local(nullptr)) : absl::OkStatus();
}

absl::Status SleepPool(Engine& engine, PoolId id, Contents contents) {
  UNFRAG_TRY(engine.CheckUsable());
  const Guard slow(engine.slow);
  UNFRAG_TRY(CatchUp(engine, StreamId::kNone, Settling::kByRule).status());
  UNFRAG_ASSIGN(Pool* const pool, FindPoolThatMaySleep(engine, id));
  if (pool->asleep) return absl::OkStatus();
  UNFRAG_TRY(CheckMaySleep(engine, *pool));

  SetAsleep(engine, *pool, {}, true);  // Closes the pool to new blocks.
  std::vector<Sleeper> sleepers = SleepersOf(engine, *pool);
  absl::Status status = WaitForDevice(engine);
  if (status.ok() && contents == Contents::kKeep) status = Save(engine, sleepers);
  if (!status.ok()) {
    SetAsleep(engine, *pool, {}, false);
    return status;
  }
  SetAsleep(engine, *pool, sleepers, true);
  SettleAll(engine, *pool);
  TakeChunks(engine, *pool, {});
  return status;
}

absl::Status WakePool(Engine& engine, PoolId id) {
  UNFRAG_TRY(engine.CheckUsable());
  const Guard slow(engine.slow);
  UNFRAG_ASSIGN(Pool* const pool, FindPoolThatMaySleep(engine, id));
  if (!pool->asleep) return absl::OkStatus();
  UNFRAG_ASSIGN(const Outlook outlook, engine.streams.Poll(StreamId::kNone));
  if (outlook.capturing)
    return absl::FailedPreconditionError("cannot wake a pool while a graph is being captured");

  for (Arena* arena : pool->arenas()) {
    if (absl::Status status = BackArena(engine, *pool, *arena); !status.ok()) {
      TakeChunks(engine, *pool, {});
      return status;
    }
  }
  const std::vector<Sleeper> sleepers = SleepersOf(engine, *pool);
  if (absl::Status status = Restore(engine, sleepers); !status.ok()) {
    TakeChunks(engine, *pool, engine.streams.LegacyWork());  // Earlier copies may still run.
    return status;
  }
  SetAsleep(engine, *pool, sleepers, false);
  return absl::OkStatus();
}

}  // namespace
}  // namespace internal

absl::Status Sleep(Allocator& allocator, PoolId pool, Contents contents) {
  return internal::SleepPool(*internal::Access::EngineOf(allocator), pool, contents);
}

absl::Status Wake(Allocator& allocator, PoolId pool) {
  return internal::WakePool(*internal::Access::EngineOf(allocator), pool);
}

}  // namespace unfrag
