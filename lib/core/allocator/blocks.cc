// The core: a block's life in full. Allocator has short cuts for the common cases.

#include <algorithm>
#include <bit>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "lib/core/allocator/core.h"
#include "lib/core/base/status.h"

namespace unfrag::internal {
namespace {

absl::Status CheckAlignment(size_t alignment) {
  if (std::has_single_bit(alignment) && Bytes(alignment) <= MiB(1024)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("alignment %d is not a power of two up to 1 GiB", alignment));
}

NewBlock BlockOf(const StreamHold& owner, uint64_t bytes, const char* tag, uint8_t flags) {
  if (owner.id() == StreamId::kNone) flags |= Span::kStreamless;
  if (owner.raw()) flags |= Span::kRawOwner;
  return {bytes, owner.id(), flags, tag};
}

// A block from the cache, which takes over the owner's hold. Null if it takes a miss.
absl::StatusOr<void*> TryHit(Heap& heap, PoolId pool, Shape shape, size_t bytes, StreamHold& owner,
                             const char* tag, bool in_turn) {
  UNFRAG_ASSIGN(void* const hit,
                heap.TryAllocate(pool, shape, BlockOf(owner, bytes, tag, 0), in_turn));
  if (hit != nullptr) owner.HandOn();
  return hit;
}

}  // namespace

absl::StatusOr<void*> Core::Allocate(size_t bytes, std::optional<Stream> stream,
                                     const AllocateOptions& options) {
  UNFRAG_TRY(CheckUsable());
  UNFRAG_TRY(CheckAlignment(options.alignment));
  if (bytes == 0) return nullptr;
  if (Bytes(bytes) > kMaxBytes) return backing()->OutOfMemory(bytes);
  UNFRAG_ASSIGN(StreamHold owner, stream ? Hold(*stream) : StreamHold());
  const Shape shape = {Bytes(bytes).RoundUp(kBlockStep),
                       std::max(kBlockStep, Bytes(options.alignment)), owner.id()};

  if (options.on_host && parts_.options.overflow_bytes == 0)
    return absl::FailedPreconditionError("a block in host memory needs the option overflow");
  if (!options.on_host) {
    UNFRAG_ASSIGN(void* const hit, TryHit(parts_.heap, options.pool, shape, bytes, owner,
                                          options.tag, /*in_turn=*/false));
    if (hit != nullptr) return hit;
  }
  return Evicting([&](Eviction* eviction) {
    return AllocateInTurn(bytes, stream, shape, owner, options, eviction);
  });
}

absl::StatusOr<void*> Core::AllocateInTurn(size_t bytes, std::optional<Stream> stream, Shape shape,
                                           StreamHold& owner, const AllocateOptions& options,
                                           Eviction* eviction) {
  const auto locked = backing();
  const absl::Cleanup after = [&] {
    // A request that wants an eviction is not over, and its shortage must still hold.
    if (eviction == nullptr || !eviction->wanted) locked->AfterRequest(shape.stream);
  };
  UNFRAG_ASSIGN(const PoolId id, stream.has_value() && owner.may_capture()
                                     ? locked->captures().Route(*stream, options.pool)
                                     : options.pool);
  UNFRAG_ASSIGN(const PoolRules pool, parts_.heap.FindGeneralPool(id));
  UNFRAG_TRY(pool.CheckAwake());
  Request request = {
      shape, pool, pool.ArenaFor(shape.padded()), bytes, {}, eviction, options.no_overflow};
  if (options.on_host) {
    if (pool.pinned()) return absl::FailedPreconditionError("a pinned pool has no host memory");
    request.arena = parts_.heap.ArenaOfKind(id, parts_.host_kind());
  } else {
    UNFRAG_ASSIGN(void* const hit,
                  TryHit(parts_.heap, id, shape, bytes, owner, options.tag, /*in_turn=*/true));
    if (hit != nullptr) return hit;
  }
  UNFRAG_ASSIGN(const Taken taken, locked->ServeMiss(request));
  return Admit(taken, bytes, owner, options.tag);
}

// An evictor that frees nothing is not asked again, whatever it says.
bool Core::Evict(const Shortage& shortage) {
  const Bytes freed = parts_.heap.activity().freed;
  if (!parts_.evictors.Run(shortage) || parts_.heap.activity().freed == freed) return false;
  backing()->NoteEviction();
  return true;
}

void* Core::Admit(Taken taken, uint64_t bytes, StreamHold& owner, const char* tag, uint8_t flags) {
  void* block = parts_.heap.Admit(taken, BlockOf(owner, bytes, tag, flags));
  owner.HandOn();
  return block;
}

absl::Status Core::Free(Address address, std::optional<Stream> stream) {
  UNFRAG_ASSIGN(const StreamHold successor, stream ? Hold(*stream) : StreamHold());
  UNFRAG_ASSIGN(const SpanRecord block, parts_.heap.BeginFree(address));
  if (stream) return EndFree(address, Stamp(block, &successor));
  const bool streamless = block.pending.owner == StreamId::kNone;
  return EndFree(address, streamless ? StampAfterDeviceWait(block) : Stamp(block));
}

absl::Status Core::FreeSync(Address address) {
  UNFRAG_ASSIGN(const SpanRecord block, parts_.heap.BeginFree(address));
  return EndFree(address, StampAfterDeviceWait(block));
}

absl::StatusOr<Pending> Core::Stamp(const SpanRecord& block, const StreamHold* successor) {
  Pending pending = block.pending;
  StreamList raw = block.extras.raw_users;
  if (successor == nullptr) {
    if (block.Has(Span::kRawOwner)) raw.push_back(pending.owner);
  } else {
    const bool sole_user = pending.owner_ready;
    if (sole_user && successor->id() == StreamId::kNone) return Pending();
    if (sole_user) pending.streams = {};
    pending.streams |= StreamSet(successor->id());
    pending.owner = successor->id();
    if (successor->raw()) raw.push_back(successor->id());
  }
  if (block.Has(Span::kAsleep)) return Pending();
  std::sort(raw.begin(), raw.end());
  raw.erase(std::unique(raw.begin(), raw.end()), raw.end());
  UNFRAG_ASSIGN(pending.tick, parts_.streams.Stamp(raw, pending.owner));
  return pending;
}

absl::Status Core::EndFree(Address address, const absl::StatusOr<Pending>& pending) {
  if (!pending.ok()) {
    parts_.heap.CancelFree(address);
    return pending.status();
  }
  const Freed freed = parts_.heap.EndFree(address, *pending);
  for (const StreamId stream : freed.held_streams) parts_.streams.Drop(stream);
  if (freed.due.any()) Maintain(freed.due);
  return absl::OkStatus();
}

absl::StatusOr<Pending> Core::StampAfterDeviceWait(const SpanRecord& block) {
  UNFRAG_TRY(backing()->WaitForDevice());
  const StreamHold no_stream;
  return Stamp(block, &no_stream);
}

}  // namespace unfrag::internal
