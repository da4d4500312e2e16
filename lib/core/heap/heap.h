#ifndef UNFRAG_LIB_CORE_HEAP_HEAP_H_
#define UNFRAG_LIB_CORE_HEAP_HEAP_H_

#include <bitset>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lib/core/base/locks.h"
#include "lib/core/heap/block_table.h"
#include "lib/core/heap/pool.h"
#include "lib/core/heap/records.h"
#include "lib/core/streams/stream_tracker.h"
#include "lib/core/telemetry/journal.h"
#include "unfrag/telemetry.h"

namespace unfrag::internal {

// All that a hit touches: the pools, their spans, the live blocks and their counters, under one
// spin lock. It never calls the driver. A miss plans on copies of free spans while hits go on, and
// they are checked again when they come back.
//
// Thread-safe, but for one rule: holes, regions and pools change on one thread at a time, and an
// ArenaRef lasts only until that thread removes its pool.
class Heap {
 public:
  Heap(ChunkKind small_kind, ChunkKind large_kind, const StreamTracker& streams, Journal& journal);

  // --- Hits ---

  // A plain block from the default pool, for an attached stream. Null if that takes any more.
  void* TryAllocate(uint64_t bytes, Stream stream) {
    const Bytes size = Bytes(bytes).RoundUp(kBlockStep);
    const Section section(*this);
    const StreamId id = LookUp(stream);
    if (id == StreamId::kNone || diversions_.any()) [[unlikely]]
      return nullptr;
    const Span* span = Hit(*default_pool_, {size, kBlockStep, id}, {bytes, id});
    return span == nullptr ? nullptr : span->address.pointer();
  }
  // Any block. Null if it takes a miss, or if hits are diverted and this is not the miss's turn.
  absl::StatusOr<void*> TryAllocate(PoolId id, Shape shape, const NewBlock& block,
                                    bool in_turn = false);

  // Frees a block that needs nothing but a stamp, provided that it belongs to `stream` if one is
  // named. Otherwise does nothing and returns false.
  bool TryFree(Address address, std::optional<Stream> stream, MaintenanceDue& due) {
    const Section section(*this);
    Span** link = blocks_.Find(address);
    Span* block = *link;
    if (block == nullptr || block->flags != 0 ||
        (stream && LookUp(*stream) != block->pending.owner)) [[unlikely]]
      return false;
    counters_.live_bytes -= block->live.requested;
    block->pending.tick = streams_.now();
    Note(Event::Kind::kFree, *block, block->pending.owner);
    timer_.CountFree(block->size, block->pending);
    due = timer_.TakeDue();
    Recycle(link);
    return true;
  }

  void Divert(Diversion reason, bool on);
  StreamId AttachedId(Stream stream);
  // The same, but none for a foreign stream.
  StreamId OwnId(Stream stream) {
    const StreamId id = AttachedId(stream);
    return IsForeign(id) ? StreamId::kNone : id;
  }
  // `detached` has the old id, if that may come back.
  void SetAttachedId(Stream stream, StreamId id, StreamSet detached = {});

  // --- Blocks (heap.cc) ---

  // Looks further than a hit.
  Taken TakeBestFit(ArenaRef arena, Shape shape);
  void* Admit(Taken taken, NewBlock block);
  // Frees what was taken and never used.
  void Return(Taken taken);

  absl::StatusOr<SpanRecord> FindBlock(Address address) const;
  absl::Status RecordUse(Address address, StreamHold& user);
  // Marks the block, so that a second free is refused while this one is at the driver.
  absl::StatusOr<SpanRecord> BeginFree(Address address);
  void CancelFree(Address address);
  // Ends the block's life, or leaves that to its last export.
  Freed EndFree(Address address, const Pending& pending);
  absl::StatusOr<SpanRecord> BeginExport(Address address);
  void EndExport(Address address);

  // The span just after a block, if it is free for `shape`.
  Taken TakeAfter(Address address, Shape shape);
  // Gives a block the span just after it, if any was taken, and a new size.
  void Lengthen(Address address, Taken more, uint64_t requested);
  void Shorten(Address address, const Pending& pending, uint64_t requested);
  // Does nothing if the block has been freed. It keeps `saved` while it sleeps.
  void SetAsleep(Address address, bool asleep, std::shared_ptr<void> saved);

  void ResetPeak();
  Activity activity() const;
  void MaintainEagerly(bool eagerly);
  // Makes maintenance due after that much is freed, however few the frees.
  void MaintainAtLeastEvery(Bytes bytes);
  void NoteTrim();

  // --- Pools (pools.cc) ---

  PoolId AddPool(std::string name, PoolRules::Purpose purpose, ChunkKind large_kind);
  std::optional<PoolRules> FindPool(PoolId id) const;
  // A pool that the host made and has not released, or the default pool.
  absl::StatusOr<PoolRules> FindGeneralPool(PoolId id) const;
  std::vector<PoolRules> Pools() const;
  void ChangePool(PoolId id, absl::FunctionRef<void(PoolRules&)> change);
  // Pins the pool for as long as any copy lives.
  std::shared_ptr<void> GraphToken(PoolId id);
  // Does nothing unless the pool is dead and has no region left.
  void RemovePool(PoolId id);

  // For host chunks, or for regrowth. Adds it if need be.
  ArenaRef ArenaOfKind(PoolId id, ChunkKind kind);
  // So that a miss need not look at every pool.
  absl::InlinedVector<ListedArena, 4> ListedArenas();

  ArenaFigures Measure(ArenaRef ref, StreamId stream = StreamId::kNone) const;
  Bytes AboutLongestSettled(ArenaRef arena) const;
  // With a figure, streams compete in the arena: once that much has been freed since the last poll,
  // a request that the stream's own frees cannot serve is a miss.
  void SetContended(ArenaRef arena, std::optional<Bytes> bytes_per_poll);
  void NotePoll();

  // --- Free spans and holes (vacancies.cc) ---

  // Pending spans come before settled ones, and each lane's shortest first.
  std::vector<Vacancy> Copy(ArenaRef ref, const Survey& survey, bool* cut_short = nullptr) const;
  // Lets `revise` change the work of each pending span, and merges what it can.
  void RevisePending(ArenaRef arena, absl::FunctionRef<Pending(Range, const Pending&)> revise,
                     bool blocked_only = false);
  void MergeSettled(ArenaRef arena);

  // Sets `range` aside for `user`, if it is not empty, and evicts the extents for `taker`. `first`
  // is the span where the range starts, before and after. Changes nothing if a hit has got in
  // between.
  bool Claim(ArenaRef arena, Span*& first, Range range, StreamId user,
             std::vector<Vacancy>& extents, StreamId taker);
  void Unclaim(ArenaRef arena, Span* first, Range range);
  // The free bytes at either side of `block` get the work of the chunks that they lie in.
  Taken MakeLive(ArenaRef arena, Span* first, Range range, Range block,
                 const std::pair<Pending, Pending>& ends);
  // Turns about `wanted` bytes of settled chunks into holes, from the shortest span to the longest.
  std::vector<Vacancy> EvictSettled(ArenaRef ref, Bytes wanted = kMaxBytes);

  // Returns its slots.
  Range AddRegion(ArenaRef arena, Range reservation);
  // Removes the regions that are one hole, if `may_go` allows, and returns their reservations.
  std::vector<Range> DropEmptyRegions(ArenaRef arena, absl::FunctionRef<bool(Range)> may_go);

  // --- Reports (reports.cc) ---

  // Region by region, and in each by address.
  std::vector<SpanRecord> Spans(PoolId id) const;
  // Those that are no part of a hole.
  std::vector<Address> BackedSlots(ArenaRef arena) const;
  Block Describe(const SpanRecord& block) const;
  std::vector<Block> LargestBlocks(size_t count) const;
  // The arena with a region that holds the address.
  std::optional<ArenaRef> ArenaAt(PoolId id, Address address) const;

  // Fills in the fields about blocks.
  void ReadCounters(Stats& stats) const;
  absl::Status Audit() const;

 private:
  // Holds the lock. Events that were noted meanwhile are written once it is let go.
  class ABSL_SCOPED_LOCKABLE Section {
   public:
    explicit Section(const Heap& heap) ABSL_EXCLUSIVE_LOCK_FUNCTION(heap.lock_) : heap_(heap) {
      heap.lock_.Lock();
    }
    ~Section() ABSL_UNLOCK_FUNCTION() {
      const bool noted = heap_.noted_;
      if (noted) [[unlikely]]
        heap_.noted_ = false;
      heap_.lock_.Unlock();
      if (noted) [[unlikely]]
        heap_.journal_.Flush();
    }
    Section(const Section&) = delete;
    Section& operator=(const Section&) = delete;

   private:
    const Heap& heap_;
  };

#define UNFRAG_LOCKED ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_)
  PoolArena& Of(ArenaRef arena) const UNFRAG_LOCKED {
    return static_cast<PoolArena&>(*arena.arena);
  }

  StreamId LookUp(Stream stream) UNFRAG_LOCKED {
    if (stream != last_stream_ || last_id_ == StreamId::kNone) [[unlikely]]
      LookUpAgain(stream);
    return last_id_;
  }

  Span* Hit(const Pool& pool, Shape shape, const NewBlock& block) UNFRAG_LOCKED {
    PoolArena& arena = *(shape.padded() <= kLargestSmallBlock ? pool.small : pool.large);
    if (Span* span = HitIn(arena, shape, block)) [[likely]]
      return span;
    return pool.regrowth != nullptr && &arena == pool.large ? HitInRegrowth(pool, shape, block)
                                                            : nullptr;
  }

  Span* HitIn(PoolArena& arena, Shape shape, const NewBlock& block) UNFRAG_LOCKED {
    if (arena.contended() && ShouldPollFirst(arena, shape)) [[unlikely]]
      return nullptr;
    Span* span = arena.TakeBestFit(shape.size, shape.alignment, shape.stream, kQuickSearch);
    if (span != nullptr) Enter(span, arena, block);
    return span;
  }

  // Last step's frees settle only if they are fenced before this step's work is queued.
  bool ShouldPollFirst(PoolArena& arena, Shape shape) const UNFRAG_LOCKED {
    return timer_.all_freed() - freed_at_poll_ >= arena.bytes_per_poll &&
           arena.lanes().OfStream(shape.stream).Find(shape.size, kQuickSearch) == nullptr;
  }

  void Enter(Span* span, PoolArena& arena, const NewBlock& block) UNFRAG_LOCKED {
    span->live.arena = &arena;
    span->pending = {.streams = StreamSet(block.owner), .owner = block.owner, .owner_ready = true};
    span->flags = block.flags;
    blocks_.Insert(span);
    owners_ |= span->pending.streams;
    span->live.requested = block.bytes;
    ++counters_.allocations;
    AddLive(block.bytes);
    Note(Event::Kind::kAllocate, *span, block.owner);
    if (block.flags != 0) CountKinds(*span, +1);
    if (block.tag != nullptr && *block.tag != '\0') ExtrasOf(span).tag = block.tag;
  }

  void AddLive(uint64_t requested) UNFRAG_LOCKED {
    counters_.live_bytes += requested;
    counters_.peak_live_bytes = std::max(counters_.peak_live_bytes, counters_.live_bytes);
    peak_since_trim_ = std::max(peak_since_trim_, counters_.live_bytes);
  }

  // Takes a link of the block table.
  void Recycle(Span** link) UNFRAG_LOCKED {
    Span* block = *link;
    auto& arena = static_cast<PoolArena&>(*block->live.arena);
    blocks_.Erase(link);
    arena.Free(block);
    List(arena);
  }

  void List(PoolArena& arena) UNFRAG_LOCKED {
    if (!arena.listed) [[unlikely]]
      AddToList(arena);
  }

  void Note(Event::Kind kind, const Span& block, StreamId stream) UNFRAG_LOCKED {
    if (journal_.active()) [[unlikely]]
      Queue(kind, block, stream);
  }

  [[gnu::noinline]] void LookUpAgain(Stream stream) UNFRAG_LOCKED;
  [[gnu::noinline]] Span* HitInRegrowth(const Pool& pool, Shape shape,
                                        const NewBlock& block) UNFRAG_LOCKED;
  [[gnu::noinline]] void AddToList(PoolArena& arena) UNFRAG_LOCKED;
  [[gnu::noinline]] void Queue(Event::Kind kind, const Span& block, StreamId stream) UNFRAG_LOCKED;
  [[gnu::noinline]] void CountKinds(const Span& block, int sign) UNFRAG_LOCKED;
  void Resize(Span* block, uint64_t requested) UNFRAG_LOCKED;
  void Discharge(Span* block) UNFRAG_LOCKED;
  Extras& ExtrasOf(Span* block) UNFRAG_LOCKED;
  SpanRecord RecordOf(const Arena& arena, const Span* span) const UNFRAG_LOCKED;
  // A block that the host has not freed, or an error that says what the address is instead.
  absl::StatusOr<Span*> Live(Address address) const UNFRAG_LOCKED;
  absl::StatusOr<const Pool*> GeneralPool(PoolId id) const UNFRAG_LOCKED;
  void EvictChecked(std::vector<Vacancy>& extents) UNFRAG_LOCKED;

#undef UNFRAG_LOCKED

  const StreamTracker& streams_;
  Journal& journal_;
  const ChunkKind small_kind_;
  // Filled by the driver's thread, which may outlive the heap.
  using PoolIds = Synchronized<std::vector<PoolId>>;
  const std::shared_ptr<PoolIds> unpinned_by_graphs_ = std::make_shared<PoolIds>();

  mutable SpinLock lock_;
  mutable bool noted_ ABSL_GUARDED_BY(lock_) = false;
  std::bitset<3> diversions_ ABSL_GUARDED_BY(lock_);
  Stream last_stream_ ABSL_GUARDED_BY(lock_) = nullptr;
  StreamId last_id_ ABSL_GUARDED_BY(lock_) = StreamId::kNone;
  Pool* default_pool_ ABSL_GUARDED_BY(lock_) = nullptr;
  BlockTable blocks_ ABSL_GUARDED_BY(lock_);
  MaintenanceTimer timer_ ABSL_GUARDED_BY(lock_);
  StreamSet owners_ ABSL_GUARDED_BY(lock_);
  StreamSet detached_ ABSL_GUARDED_BY(lock_);
  Bytes freed_at_poll_ ABSL_GUARDED_BY(lock_);
  uint64_t peak_since_trim_ ABSL_GUARDED_BY(lock_) = 0;
  Stats counters_ ABSL_GUARDED_BY(lock_);
  absl::flat_hash_map<Stream, StreamId> attached_ ABSL_GUARDED_BY(lock_);
  absl::btree_map<Address, Extras> extras_ ABSL_GUARDED_BY(lock_);
  uint64_t next_pool_ ABSL_GUARDED_BY(lock_) = 0;
  std::map<PoolId, Pool> pools_ ABSL_GUARDED_BY(lock_);
  absl::btree_map<std::pair<PoolId, size_t>, PoolArena*> listed_ ABSL_GUARDED_BY(lock_);
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_HEAP_HEAP_H_
