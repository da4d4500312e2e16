// The heap: blocks.

#include "lib/core/heap/heap.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "lib/core/base/status.h"

namespace unfrag::internal {

Heap::Heap(ChunkKind small_kind, ChunkKind large_kind, const StreamTracker& streams,
           Journal& journal)
    : streams_(streams), journal_(journal), small_kind_(small_kind) {
  const PoolId id = AddPool("default", PoolRules::Purpose::kGeneral, large_kind);
  const Section section(*this);
  default_pool_ = &pools_.at(id);
}

absl::StatusOr<void*> Heap::TryAllocate(PoolId id, Shape shape, const NewBlock& block,
                                        bool in_turn) {
  const Section section(*this);
  if (diversions_.any() && !in_turn) return nullptr;
  UNFRAG_ASSIGN(const Pool* pool, GeneralPool(id));
  UNFRAG_TRY(pool->CheckAwake());
  const Span* span = Hit(*pool, shape, block);
  return span == nullptr ? nullptr : span->address.pointer();
}

void Heap::Divert(Diversion reason, bool on) {
  const Section section(*this);
  diversions_[static_cast<size_t>(reason)] = on;
}

StreamId Heap::AttachedId(Stream stream) {
  const Section section(*this);
  return LookUp(stream);
}

void Heap::SetAttachedId(Stream stream, StreamId id, StreamSet detached) {
  const Section section(*this);
  detached_ |= detached;
  last_id_ = StreamId::kNone;
  if (id == StreamId::kNone) {
    attached_.erase(Canonical(stream));
  } else {
    attached_[Canonical(stream)] = id;
  }
}

Taken Heap::TakeBestFit(ArenaRef arena, Shape shape) {
  const Section section(*this);
  return {arena, Of(arena).TakeBestFit(shape.size, shape.alignment, shape.stream, kFullSearch)};
}

void* Heap::Admit(Taken taken, NewBlock block) {
  const Section section(*this);
  if (taken.arena.kind.on_host()) {
    block.flags |= Span::kOverflowed;
    ++pools_.at(taken.arena.pool).overflowed_blocks;
  }
  Enter(taken.span, Of(taken.arena), block);
  return taken.span->address.pointer();
}

void Heap::Return(Taken taken) {
  const Section section(*this);
  taken.span->pending = {};
  Of(taken.arena).Free(taken.span);
  List(Of(taken.arena));
}

absl::StatusOr<SpanRecord> Heap::FindBlock(Address address) const {
  const Section section(*this);
  UNFRAG_ASSIGN(const Span* block, Live(address));
  return RecordOf(*block->live.arena, block);
}

absl::Status Heap::RecordUse(Address address, StreamHold& user) {
  const Section section(*this);
  UNFRAG_ASSIGN(Span* const block, Live(address));
  // An owner that has been detached since is a user like any other.
  if (user.id() == block->pending.owner && !detached_.MayContain(user.id()))
    return absl::OkStatus();
  block->pending.streams |= StreamSet(user.id());
  block->pending.owner_ready = false;
  if (!block->Has(Span::kAsleep)) Note(Event::Kind::kUse, *block, user.id());
  if (user.raw() && !absl::c_linear_search(ExtrasOf(block).raw_users, user.id())) {
    ExtrasOf(block).raw_users.push_back(user.id());
    user.HandOn();
  }
  return absl::OkStatus();
}

absl::StatusOr<SpanRecord> Heap::BeginFree(Address address) {
  const Section section(*this);
  UNFRAG_ASSIGN(Span* const block, Live(address));
  if (block->Has(Span::kGrowable))
    return absl::InvalidArgumentError("a growable buffer is freed by resizing or destroying it");
  block->flags |= Span::kFreed;
  return RecordOf(*block->live.arena, block);
}

void Heap::CancelFree(Address address) {
  const Section section(*this);
  (*blocks_.Find(address))->flags &= ~Span::kFreed;
}

Freed Heap::EndFree(Address address, const Pending& pending) {
  Freed freed;
  const Section section(*this);
  Span* block = *blocks_.Find(address);
  Extras* extras = block->Has(Span::kExtras) ? &ExtrasOf(block) : nullptr;
  if (extras != nullptr) {
    freed.held_streams = extras->raw_users;
    freed.saved = std::move(extras->saved);
  }
  if (block->Has(Span::kRawOwner)) freed.held_streams.push_back(block->pending.owner);
  const bool handed_over =
      pending.owner != block->pending.owner && pending.owner != StreamId::kNone;
  if (handed_over && !block->Has(Span::kAsleep)) Note(Event::Kind::kUse, *block, pending.owner);
  const StreamId owner = std::exchange(block->pending, pending).owner;
  // Whatever has ended, a graph may be launched over the block again.
  if (pending.owner == StreamId::kNone && pools_.at(block->live.arena->ref().pool).has_graphs())
    block->pending = {streams_.now(), pending.streams, owner, pending.streams.empty()};
  if (extras != nullptr && extras->exports > 0) {
    extras->awaits_exports = true;
  } else {
    Discharge(block);
  }
  freed.due = timer_.TakeDue();
  return freed;
}

absl::StatusOr<SpanRecord> Heap::BeginExport(Address address) {
  const Section section(*this);
  UNFRAG_ASSIGN(Span* const block, Live(address));
  if (block->Has(Span::kGrowable))
    return absl::InvalidArgumentError("a growable buffer cannot be exported: its pages change");
  if (block->Has(Span::kOverflowed)) {
    return absl::FailedPreconditionError(
        "the block cannot be exported: it has overflowed into host memory. Copy it to a block "
        "on the device, or allocate it in a scope without overflow");
  }
  UNFRAG_TRY(pools_.at(block->live.arena->ref().pool).CheckAwake());
  if (ExtrasOf(block).exports++ == 0) counters_.exported_bytes += block->live.requested;
  return RecordOf(*block->live.arena, block);
}

void Heap::EndExport(Address address) {
  const Section section(*this);
  Span* block = *blocks_.Find(address);
  Extras& extras = ExtrasOf(block);
  if (--extras.exports > 0) return;
  counters_.exported_bytes -= block->live.requested;
  if (extras.awaits_exports) Discharge(block);
}

Taken Heap::TakeAfter(Address address, Shape shape) {
  const Section section(*this);
  const Span* block = *blocks_.Find(address);
  Span* next = block->after;
  const bool fits = next->Is(Span::State::kFree) && next->size >= shape.size &&
                    next->pending.UsableBy(shape.stream);
  Arena& arena = *block->live.arena;
  return {arena.ref(), fits ? arena.TakeFront(next, shape.size) : nullptr};
}

void Heap::Lengthen(Address address, Taken more, uint64_t requested) {
  const Section section(*this);
  Span* block = *blocks_.Find(address);
  if (more) block->live.arena->Fuse(block);
  Resize(block, requested);
}

void Heap::Shorten(Address address, const Pending& pending, uint64_t requested) {
  const Section section(*this);
  Span* block = *blocks_.Find(address);
  PoolArena& arena = Of(block->live.arena->ref());
  Span* tail = arena.SplitLive(block, address + Bytes(requested).RoundUp(kBlockStep));
  tail->pending = pending;
  arena.Free(tail);
  List(arena);
  Resize(block, requested);
}

void Heap::SetAsleep(Address address, bool asleep, std::shared_ptr<void> saved) {
  const Section section(*this);
  Span* block = *blocks_.Find(address);
  if (block == nullptr) return;
  const uint64_t requested = block->live.requested;
  if (asleep) {
    block->flags |= Span::kAsleep;
    counters_.live_bytes -= requested;
    counters_.sleeping_bytes += requested;
  } else {
    block->flags &= ~Span::kAsleep;
    AddLive(requested);
    counters_.sleeping_bytes -= requested;
  }
  CountKinds(*block, asleep ? -1 : +1);
  Note(asleep ? Event::Kind::kFree : Event::Kind::kAllocate, *block, block->pending.owner);
  if (saved != nullptr || block->Has(Span::kExtras)) ExtrasOf(block).saved.swap(saved);
}

void Heap::ResetPeak() {
  const Section section(*this);
  counters_.peak_live_bytes = counters_.live_bytes;
}

Activity Heap::activity() const {
  const Section section(*this);
  return {Bytes(counters_.live_bytes), Bytes(peak_since_trim_), timer_.all_freed(), owners_};
}

void Heap::MaintainEagerly(bool eagerly) {
  const Section section(*this);
  timer_.SetEager(eagerly);
}

void Heap::MaintainAtLeastEvery(Bytes bytes) {
  const Section section(*this);
  timer_.SetLongestGap(bytes);
}

void Heap::NoteTrim() {
  const Section section(*this);
  peak_since_trim_ = counters_.live_bytes;
}

void Heap::LookUpAgain(Stream stream) {
  const auto found = attached_.find(Canonical(stream));
  last_stream_ = stream;
  last_id_ = found == attached_.end() ? StreamId::kNone : found->second;
}

Span* Heap::HitInRegrowth(const Pool& pool, Shape shape, const NewBlock& block) {
  return HitIn(*pool.regrowth, shape, block);
}

void Heap::Queue(Event::Kind kind, const Span& block, StreamId stream) {
  journal_.Queue(kind, Range::At(block.address, Bytes(block.live.requested)), stream,
                 block.live.arena->ref().pool);
  noted_ = true;
}

void Heap::CountKinds(const Span& block, int sign) {
  const uint64_t change = sign * block.live.requested;
  if (block.Has(Span::kGrowable)) counters_.growable_bytes += change;
  if (block.Has(Span::kDedicated)) counters_.dedicated_bytes += change;
  if (block.Has(Span::kOverflowed)) counters_.overflow_live_bytes += change;
}

// To the journal it is a new block, since traces know no resizing.
void Heap::Resize(Span* block, uint64_t requested) {
  Note(Event::Kind::kFree, *block, block->pending.owner);
  CountKinds(*block, -1);
  counters_.live_bytes -= std::exchange(block->live.requested, requested);
  AddLive(requested);
  CountKinds(*block, +1);
  Note(Event::Kind::kAllocate, *block, block->pending.owner);
}

// Frees any block, whose pending work is final.
void Heap::Discharge(Span* block) {
  if (block->Has(Span::kAsleep)) {
    counters_.sleeping_bytes -= block->live.requested;
  } else {
    counters_.live_bytes -= block->live.requested;
    CountKinds(*block, -1);
    Note(Event::Kind::kFree, *block, block->pending.owner);
  }

  if (block->Has(Span::kExtras)) extras_.erase(block->address);
  if (block->Has(Span::kOverflowed)) --pools_.at(block->live.arena->ref().pool).overflowed_blocks;
  // Nothing else can use a dedicated chunk, so it should go back soon.
  if (block->Has(Span::kDedicated)) timer_.MakeDue();
  timer_.CountFree(block->size, block->pending);
  Recycle(blocks_.Find(block->address));
}

Extras& Heap::ExtrasOf(Span* block) {
  block->flags |= Span::kExtras;
  return extras_[block->address];
}

}  // namespace unfrag::internal
