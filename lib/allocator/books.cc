#include "lib/allocator/books.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"

namespace unfrag::internal {
namespace {

// The legacy stream has two spellings.
Stream Canonical(Stream stream) { return stream == CU_STREAM_LEGACY ? nullptr : stream; }

}  // namespace

Books::Books(ChunkKind small_kind, ChunkKind large_kind, const StreamTracker& streams)
    : streams_(streams),
      small_kind_(small_kind),
      default_pool_(&AddPool("default", Pool::Purpose::kGeneral, large_kind)) {}

void Books::LookUpStream(Stream stream) {
  const auto found = attached_.find(Canonical(stream));
  last_stream_ = stream;
  last_id_ = found == attached_.end() ? StreamId::kNone : found->second;
}

void Books::SetAttachedId(Stream stream, StreamId id) {
  last_id_ = StreamId::kNone;
  if (id == StreamId::kNone) {
    attached_.erase(Canonical(stream));
  } else {
    attached_[Canonical(stream)] = id;
  }
}

Pool* Books::FindPool(PoolId id) {
  const auto found = pools_.find(id);
  return found == pools_.end() ? nullptr : found->second.get();
}

absl::StatusOr<Pool*> Books::FindGeneralPool(PoolId id) {
  Pool* pool = FindPool(id);
  if (pool != nullptr && !pool->released && pool->purpose == Pool::Purpose::kGeneral) return pool;
  return absl::InvalidArgumentError(absl::StrFormat(
      "pool %d was released, or does not come from CreatePool", static_cast<uint64_t>(id)));
}

Pool& Books::AddPool(std::string name, Pool::Purpose purpose, ChunkKind large_kind) {
  const PoolId id{next_pool_++};
  return *(pools_[id] = std::make_unique<Pool>(id, std::move(name), purpose, small_kind_,
                                               large_kind, spans_));
}

std::vector<Arena*> Books::LendingArenas() {
  std::vector<Arena*> arenas;
  for (const auto& [id, pool] : pools_) {
    for (Arena* arena : pool->arenas()) {
      if (arena->backed_bytes() > arena->live_bytes() && pool->lends()) arenas.push_back(arena);
    }
  }
  return arenas;
}

std::vector<Routine*> Books::Routines() {
  std::vector<Routine*> routines;
  for (const auto& [id, pool] : pools_) {
    for (Arena* arena : pool->arenas()) routines.push_back(&arena->routine());
  }
  return routines;
}

void Books::Discharge(Span* block) {
  if (block->Has(Span::kAsleep)) {
    counters.sleeping_bytes -= block->live.requested;
  } else {
    counters.live_bytes -= block->live.requested;
    CountKinds(*block, -1);
    Note(Event::Kind::kFree, *block, block->pending.owner);
  }
  live_.erase(block->address);
  if (block->Has(Span::kNoted)) notes_.erase(block);
  // Nothing else can use a dedicated chunk, so it should go back soon.
  if (block->Has(Span::kDedicated)) tidy_timer.MakeDue();
  Recycle(block);
}

// To the journal it is a new block, since traces know no resizing.
void Books::Resize(Span* block, uint64_t requested) {
  Note(Event::Kind::kFree, *block, block->pending.owner);
  CountKinds(*block, -1);
  counters.live_bytes -= std::exchange(block->live.requested, requested);
  AddLive(requested);
  CountKinds(*block, +1);
  Note(Event::Kind::kAllocate, *block, block->pending.owner);
}

void Books::SetAsleep(Span* block, bool asleep) {
  const uint64_t requested = block->live.requested;
  if (asleep) {
    block->flags |= Span::kAsleep;
    counters.live_bytes -= requested;
    counters.sleeping_bytes += requested;
  } else {
    block->flags &= ~Span::kAsleep;
    AddLive(requested);
    counters.sleeping_bytes -= requested;
  }
  CountKinds(*block, asleep ? -1 : +1);
  Note(asleep ? Event::Kind::kFree : Event::Kind::kAllocate, *block, block->pending.owner);
}

void Books::CountKinds(const Span& block, int sign) {
  const uint64_t change = sign * block.live.requested;
  if (block.Has(Span::kGrowable)) counters.growable_bytes += change;
  if (block.Has(Span::kDedicated)) counters.dedicated_bytes += change;
}

Span* Books::BlockAt(Address address) const {
  const auto found = live_.find(address);
  return found == live_.end() ? nullptr : found->second;
}

absl::StatusOr<Span*> Books::FindBlock(Address address) const {
  if (Span* block = BlockAt(address); block != nullptr && !block->Has(Span::kFreed)) return block;
  const auto refuse = [&](const std::string& why) {
    return absl::InvalidArgumentError(absl::StrFormat("%p %s", address.pointer(), why));
  };
  for (const auto& [id, pool] : pools_) {
    for (const Arena* arena : pool->arenas()) {
      const Span* span = arena->SpanAt(address);
      if (span == nullptr) continue;
      if (!span->Is(Span::State::kLive) || span->address == address)
        return refuse("is not a live block: was it freed already?");
      return refuse(absl::StrFormat("points inside the block at %p, not to its start",
                                    span->address.pointer()));
    }
  }
  return refuse("is not a live block of this allocator");
}

BlockNotes& Books::NotesOf(Span* block) {
  block->flags |= Span::kNoted;
  return notes_[block];
}

const BlockNotes* Books::FindNotes(const Span* block) const {
  return block->Has(Span::kNoted) ? &notes_.at(block) : nullptr;
}

Block Books::Describe(const Span& block) const {
  const BlockNotes* notes = FindNotes(&block);
  return {.address = block.address.pointer(),
          .bytes = block.live.requested,
          .stream = Canonical(streams_.HandleOf(block.pending.owner)),
          .pool = block.live.arena->pool(),
          .tag = notes != nullptr ? notes->tag : ""};
}

std::vector<Block> Books::LargestBlocks(size_t count) const {
  std::vector<const Span*> spans;
  for (const auto& [address, span] : live_) {
    if (!span->Has(Span::kAsleep)) spans.push_back(span);
  }
  const auto end = spans.begin() + static_cast<ptrdiff_t>(std::min(count, spans.size()));
  std::partial_sort(spans.begin(), end, spans.end(), [](const Span* a, const Span* b) {
    return std::pair(b->live.requested, a->address) < std::pair(a->live.requested, b->address);
  });
  std::vector<Block> blocks;
  std::for_each(spans.begin(), end, [&](const Span* span) { blocks.push_back(Describe(*span)); });
  return blocks;
}

void Books::Note(Event::Kind kind, Range range, StreamId stream, PoolId pool) {
  if (!journal.active()) return;
  journal.Add({.kind = kind,
               .address = range.begin.value(),
               .bytes = range.size().count(),
               .stream = Canonical(streams_.HandleOf(stream)),
               .pool = pool});
}

absl::Status Books::Audit() const {
  Stats recount;
  size_t noted = 0;
  size_t misplaced = 0;
  for (const auto& [id, pool] : pools_) {
    const bool asleep = pool->asleep;
    for (const Arena* arena : pool->arenas()) {
      UNFRAG_TRY(arena->Audit());
      arena->ForEachSpan([&](const Span* span) {
        if (!span->Is(Span::State::kLive)) return;
        const uint64_t requested = span->live.requested;
        misplaced += BlockAt(span->address) != span || span->live.arena != arena ||
                     Bytes(requested).RoundUp(kBlockStep) != span->size ||
                     span->Has(Span::kAsleep) != asleep;
        ++recount.live_blocks;
        (asleep ? recount.sleeping_bytes : recount.live_bytes) += requested;
        if (!asleep && span->Has(Span::kGrowable)) recount.growable_bytes += requested;
        if (arena->kind().dedicated) recount.dedicated_bytes += requested;
        if (const BlockNotes* notes = FindNotes(span)) {
          ++noted;
          if (notes->exports > 0) recount.exported_bytes += requested;
        }
      });
    }
  }
  UNFRAG_AUDIT(misplaced == 0 && recount.live_blocks == live_.size() && noted == notes_.size());
  UNFRAG_AUDIT(recount.live_bytes == counters.live_bytes);
  UNFRAG_AUDIT(recount.sleeping_bytes == counters.sleeping_bytes);
  UNFRAG_AUDIT(recount.growable_bytes == counters.growable_bytes);
  UNFRAG_AUDIT(recount.dedicated_bytes == counters.dedicated_bytes);
  UNFRAG_AUDIT(recount.exported_bytes == counters.exported_bytes);
  return absl::OkStatus();
}

}  // namespace unfrag::internal
