// A growable buffer is the one block of a pool of its own. Growing is a request at a fixed address,
// and what shrinking frees is lent to the rest of the allocator like any other free chunk.

#include "unfrag/growable_buffer.h"

#include "lib/allocator/allocation.h"
#include "lib/allocator/capture.h"
#include "lib/allocator/deallocation.h"
#include "lib/base/status.h"

namespace unfrag {
namespace internal {
namespace {

absl::Status Lengthen(Engine& engine, Span* block, Request request)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow) {
  const uint64_t requested = request.bytes;
  request.at = block->end();
  request.size -= block->size;
  request.bytes = request.size.count();
  bool extended = request.size.empty();
  if (!extended) {
    const Guard hot(engine.hot);
    Span* next = block->after;
    extended = next->Is(Span::State::kFree) && next->size >= request.size &&
               next->pending.UsableBy(request.stream);
    if (extended) request.arena->TakeFront(next, request.size);
  }
  if (!extended) UNFRAG_TRY(ServeMiss(engine, request).status());
  const Guard hot(engine.hot);
  if (!request.size.empty()) request.arena->Fuse(block);
  engine.books.Resize(block, requested);
  return absl::OkStatus();
}

absl::Status Shorten(Engine& engine, Span* block, const Request& request) {
  UNFRAG_ASSIGN(const Pending pending, StampBlock(engine, block));
  const Guard hot(engine.hot);
  Span* tail = request.arena->SplitLive(block, block->address + request.size);
  tail->pending = pending;
  request.arena->Free(tail);
  engine.books.Resize(block, request.bytes);
  return absl::OkStatus();
}

Span* BufferBlock(Engine& engine, const void* data) {
  const Guard hot(engine.hot);
  return engine.books.BlockAt(Address(data));
}

absl::Status Empty(Engine& engine, Span* block) {
  UNFRAG_ASSIGN(const Pending pending, StampBlock(engine, block));
  FinishBlock(engine, block, pending);
  return absl::OkStatus();
}

}  // namespace
}  // namespace internal

absl::StatusOr<std::unique_ptr<GrowableBuffer>> GrowableBuffer::Create(Allocator& allocator,
                                                                       size_t max_bytes,
                                                                       const std::string& tag) {
  using internal::Bytes;
  internal::Engine& engine = *internal::Access::EngineOf(allocator);
  UNFRAG_TRY(engine.CheckUsable());
  const Bytes size(max_bytes);
  if (size.empty() || size > internal::kMaxBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a growable buffer's largest size must be from 1 byte to 128 TiB, not ", max_bytes));
  }
  const internal::Guard slow(engine.slow);
  const bool small = size <= internal::Pool::kLargestSmallBlock;
  UNFRAG_ASSIGN(
      const internal::Range reservation,
      engine.chunks.Reserve(size, size, (small ? engine.small_kind : engine.large_kind).size));
  const internal::Guard hot(engine.hot);
  internal::Pool& pool =
      engine.books.AddPool(tag, internal::Pool::Purpose::kGrowableBuffer, engine.large_kind);
  pool.ArenaFor(size).AddRegion(reservation);

  std::unique_ptr<GrowableBuffer> buffer(new GrowableBuffer());
  buffer->engine_ = internal::Access::EngineOf(allocator);
  buffer->pool_ = pool.id;
  buffer->data_ = pool.ArenaFor(size).regions().front().slots().begin.pointer();
  buffer->max_size_ = max_bytes;
  buffer->tag_ = tag;
  return buffer;
}

GrowableBuffer::~GrowableBuffer() {
  const std::shared_ptr<internal::Engine> owner = engine_.lock();
  if (owner == nullptr || !owner->CheckUsable().ok()) return;
  internal::Engine& engine = *owner;
  // If no fence can be recorded, the memory is safer left allocated.
  if (internal::Span* block = internal::BufferBlock(engine, data_)) {
    internal::Retry([&] { return internal::Empty(engine, block); }).IgnoreError();
  }
  const internal::Guard slow(engine.slow);
  const internal::Guard hot(engine.hot);
  engine.books.FindPool(pool_)->released = true;
}

absl::Status GrowableBuffer::Resize(size_t bytes, Stream stream) {
  const std::shared_ptr<internal::Engine> owner = engine_.lock();
  if (owner == nullptr) return absl::FailedPreconditionError("the allocator has been destroyed");
  internal::Engine& engine = *owner;
  UNFRAG_TRY(engine.CheckUsable());
  if (bytes > max_size_) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot grow to ", bytes, " bytes: the buffer was created for ", max_size_));
  }
  UNFRAG_ASSIGN(internal::StreamHold user, internal::StreamHold::Of(engine, stream));
  internal::Span* block = internal::BufferBlock(engine, data_);
  internal::Request request = {.bytes = bytes,
                               .size = internal::Bytes(bytes).RoundUp(internal::kBlockStep),
                               .stream = user.id(),
                               .at = internal::Address(data_)};
  {
    const internal::Guard slow(engine.slow);
    UNFRAG_TRY(RefuseCapture(engine, stream, "resize a buffer"));
    if (block != nullptr) UNFRAG_TRY(RecordBlockUse(engine, *request.at, user));
    if (bytes > 0) {
      {
        const internal::Guard hot(engine.hot);
        request.pool = engine.books.FindPool(pool_);
        request.arena = &request.pool->ArenaFor(internal::Bytes(max_size_));
      }
      UNFRAG_TRY(request.pool->CheckAwake());
      if (block == nullptr) {
        UNFRAG_ASSIGN(const internal::Served served, ServeMiss(engine, request));
        AdmitBlock(engine, served, bytes, user, tag_.c_str(), internal::Span::kGrowable);
      } else {
        UNFRAG_TRY(request.size < block->size ? internal::Shorten(engine, block, request)
                                              : internal::Lengthen(engine, block, request));
      }
    }
  }
  if (bytes == 0 && block != nullptr) UNFRAG_TRY(internal::Empty(engine, block));
  size_ = bytes;
  return absl::OkStatus();
}

}  // namespace unfrag
