#ifndef UNFRAG_LIB_ALLOCATOR_BOOKS_H_
#define UNFRAG_LIB_ALLOCATOR_BOOKS_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "lib/allocator/pool.h"
#include "lib/allocator/tidy_timer.h"
#include "lib/streams/stream_tracker.h"
#include "lib/telemetry/journal.h"
#include "unfrag/telemetry.h"

namespace unfrag::internal {

using StreamList = absl::InlinedVector<StreamId, 2>;

// What few blocks have, and so no span has room for.
struct BlockNotes {
  std::string tag;
  StreamList raw_users;  // Each is held in the StreamTracker.
  int exports = 0;
  bool awaits_exports = false;  // Freed, and kept only for its importers.
  std::shared_ptr<void> saved;  // Its contents while it sleeps.
};

// All that a hit touches: the pools, the live blocks and their counters. Never calls the driver.
class Books {
 public:
  Books(ChunkKind small_kind, ChunkKind large_kind, const StreamTracker& streams);

  // --- Streams ---

  StreamId AttachedId(Stream stream) {
    if (stream != last_stream_ || last_id_ == StreamId::kNone) [[unlikely]]
      LookUpStream(stream);
    return last_id_;
  }
  void SetAttachedId(Stream stream, StreamId id);

  // --- Pools ---

  Pool& default_pool() { return *default_pool_; }
  const std::map<PoolId, std::unique_ptr<Pool>>& pools() const { return pools_; }
  // A pool that the host made and has not released, or the default pool.
  absl::StatusOr<Pool*> FindGeneralPool(PoolId id);
  Pool* FindPool(PoolId id);
  Pool& AddPool(std::string name, Pool::Purpose purpose, ChunkKind large_kind);
  void RemovePool(PoolId id) { pools_.erase(id); }
  std::vector<Arena*> LendingArenas();
  std::vector<Routine*> Routines();

  // --- Blocks ---

  // Enters a span that `arena` has just made live.
  void Admit(Span* block, Arena& arena, uint64_t requested, StreamId owner, uint8_t flags) {
    block->live = {&arena, requested};
    block->pending = {.streams = StreamSet(owner), .owner = owner, .owner_ready = true};
    block->flags = flags;
    live_.emplace(block->address, block);
    arena.routine().Observe(arena.live_bytes() - block->size, block->range());
    ++counters.allocations;
    AddLive(requested);
    if (flags != 0) CountKinds(*block, +1);
    Note(Event::Kind::kAllocate, *block, owner);
  }

  // Frees a block that needs nothing but its stamp, provided that it belongs to `owner` if one is
  // named. Otherwise does nothing and returns false.
  bool FreePlain(Address address, Tick now, std::optional<StreamId> owner) {
    const auto entry = live_.find(address);
    if (entry == live_.end()) [[unlikely]]
      return false;
    Span* block = entry->second;
    if (block->flags != 0 || (owner && *owner != block->pending.owner)) [[unlikely]]
      return false;
    live_.erase(entry);
    counters.live_bytes -= block->live.requested;
    block->pending.tick = now;
    Note(Event::Kind::kFree, *block, block->pending.owner);
    Recycle(block);
    return true;
  }

  // Frees any block, whose pending work is final.
  void Discharge(Span* block);
  // Changes the size of a block whose span has been cut or extended.
  void Resize(Span* block, uint64_t requested);
  void SetAsleep(Span* block, bool asleep);

  // A live block that the host has not freed, or an error that says what the address is instead.
  absl::StatusOr<Span*> FindBlock(Address address) const;
  Span* BlockAt(Address address) const;
  size_t block_count() const { return live_.size(); }
  BlockNotes& NotesOf(Span* block);
  const BlockNotes* FindNotes(const Span* block) const;
  Block Describe(const Span& block) const;
  std::vector<Block> LargestBlocks(size_t count) const;

  // --- Events ---

  void Note(Event::Kind kind, const Span& block, StreamId stream) {
    if (!journal.active()) [[likely]]
      return;
    Note(kind, Range::At(block.address, Bytes(block.live.requested)), stream,
         block.live.arena->pool());
  }
  void Note(Event::Kind kind, Range range = {}, StreamId stream = StreamId::kNone,
            PoolId pool = PoolId::kDefault);

  absl::Status Audit() const;

  bool capturing = false;  // Whether any capture has been announced.
  uint64_t peak_live_since_trim = 0;
  TidyTimer tidy_timer;
  Stats counters;  // The fields about blocks and requests.
  Journal journal;

 private:
  void AddLive(uint64_t requested) {
    counters.live_bytes += requested;
    counters.peak_live_bytes = std::max(counters.peak_live_bytes, counters.live_bytes);
    peak_live_since_trim = std::max(peak_live_since_trim, counters.live_bytes);
  }

  void Recycle(Span* block) {
    tidy_timer.CountFree(block->size, block->pending);
    block->live.arena->Free(block);
  }

  void LookUpStream(Stream stream);
  void CountKinds(const Span& block, int sign);

  const StreamTracker& streams_;
  Stream last_stream_ = nullptr;
  StreamId last_id_ = StreamId::kNone;
  absl::flat_hash_map<Address, Span*> live_;
  absl::flat_hash_map<Stream, StreamId> attached_;
  absl::flat_hash_map<const Span*, BlockNotes> notes_;
  SpanStore spans_;
  const ChunkKind small_kind_;
  uint64_t next_pool_ = 0;
  std::map<PoolId, std::unique_ptr<Pool>> pools_;
  Pool* default_pool_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_BOOKS_H_
