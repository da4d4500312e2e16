#include "lib/allocator/allocation.h"

#include <bit>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "lib/allocator/capture.h"
#include "lib/allocator/recall.h"
#include "lib/base/status.h"

namespace unfrag::internal {
namespace {

absl::Status CheckAlignment(size_t alignment) {
  if (std::has_single_bit(alignment) && Bytes(alignment) <= MiB(1024)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("alignment %d is not a power of two up to 1 GiB", alignment));
}

void Enter(Books& books, Served served, uint64_t bytes, StreamHold& owner, const char* tag,
           uint8_t flags) {
  books.Admit(served.block, *served.arena, bytes, owner.id(), flags | owner.HandOn());
  if (tag != nullptr && *tag != '\0') books.NotesOf(served.block).tag = tag;
}

absl::Status Aim(Books& books, PoolId pool, Request& request) {
  UNFRAG_ASSIGN(request.pool, books.FindGeneralPool(pool));
  request.arena = &request.pool->ArenaFor(request.size + request.alignment - kBlockStep);
  return request.pool->CheckAwake();
}

// A place from the routine, a free range after all, or else a miss.
absl::StatusOr<Served> Serve(Engine& engine, PoolId pool, Request& request)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow) {
  {
    const Guard hot(engine.hot);
    UNFRAG_TRY(Aim(engine.books, pool, request));
  }
  UNFRAG_ASSIGN(Span * block, Recall(engine, request));
  if (block == nullptr) {
    const Guard hot(engine.hot);
    block = request.arena->TakeAligned(request.size, request.alignment, request.stream,
                                       Arena::kQuickSearch);
  }
  if (block != nullptr) return Served{block, request.arena};
  UNFRAG_ASSIGN(const Served served, ServeMiss(engine, request));
  const Guard hot(engine.hot);
  served.arena->routine().NoteMiss(served.waited);
  return served;
}

}  // namespace

absl::StatusOr<void*> AllocateBlock(Engine& engine, size_t bytes, std::optional<Stream> stream,
                                    const AllocateOptions& options) {
  UNFRAG_TRY(engine.CheckUsable());
  UNFRAG_TRY(CheckAlignment(options.alignment));
  if (bytes == 0) return nullptr;
  if (Bytes(bytes) > kMaxBytes) {
    const Guard slow(engine.slow);
    return OutOfMemory(engine, bytes);
  }
  UNFRAG_ASSIGN(StreamHold owner, stream ? StreamHold::Of(engine, *stream) : StreamHold());
  Request request = {.bytes = bytes,
                     .size = Bytes(bytes).RoundUp(kBlockStep),
                     .alignment = std::max(kBlockStep, Bytes(options.alignment)),
                     .stream = owner.id()};

  // A raw stream has just been seen not to be capturing. An attached one may be, once announced.
  const bool attached = stream && !owner.raw();
  {
    const Guard hot(engine.hot);
    if (!attached || !engine.books.capturing) {
      UNFRAG_TRY(Aim(engine.books, options.pool, request));
      if (Span* block = request.arena->Hit(request.size, request.alignment, request.stream)) {
        Enter(engine.books, {block, request.arena}, bytes, owner, options.tag, /*flags=*/0);
        return block->address.pointer();
      }
    }
  }

  const Guard slow(engine.slow);
  UNFRAG_ASSIGN(const PoolId pool,
                attached ? RouteCapture(engine, *stream, options.pool) : options.pool);
  UNFRAG_ASSIGN(const Served served, Serve(engine, pool, request));
  void* address = served.block->address.pointer();
  AdmitBlock(engine, served, bytes, owner, options.tag);
  return address;
}

absl::Status AllocateBlockAt(Engine& engine, Address address, size_t bytes, Stream stream,
                             PoolId pool) {
  UNFRAG_TRY(engine.CheckUsable());
  if (bytes == 0 || Bytes(bytes) > kMaxBytes || !address.AlignedTo(kBlockStep)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("no block can have %d bytes at %p", bytes, address.pointer()));
  }
  UNFRAG_ASSIGN(StreamHold owner, StreamHold::Of(engine, stream));
  Request request = {.bytes = bytes,
                     .size = Bytes(bytes).RoundUp(kBlockStep),
                     .stream = owner.id(),
                     .at = address};
  const Guard slow(engine.slow);
  {
    const Guard hot(engine.hot);
    UNFRAG_TRY(Aim(engine.books, pool, request));
    if (!request.pool->pinned())
      return absl::FailedPreconditionError(
          "AllocateAt needs a pinned pool: others give free addresses away");
    request.arena = request.pool->small.SpanAt(address) != nullptr ? &request.pool->small
                                                                   : &request.pool->large;
    if (request.arena->SpanAt(address) == nullptr)
      return absl::InvalidArgumentError(
          absl::StrFormat("%p is not in that pool", address.pointer()));
  }
  if (!owner.raw()) UNFRAG_TRY(RouteCapture(engine, stream, pool).status());
  UNFRAG_ASSIGN(const Served served, ServeMiss(engine, request));
  AdmitBlock(engine, served, bytes, owner, /*tag=*/nullptr);
  return absl::OkStatus();
}

// Takes blocks until the footprint is large enough, then frees them all.
absl::Status ReserveAhead(Engine& engine, Bytes bytes) {
  UNFRAG_TRY(engine.CheckUsable());
  const Guard slow(engine.slow);
  UNFRAG_ASSIGN(const Driver::MemoryInfo memory, engine.driver->GetMemoryInfo());
  const Bytes capacity = engine.Capacity(memory);
  if (bytes > std::max(capacity.RoundDown(engine.small_kind.size), engine.chunks.physical())) {
    return OutOfMemory(engine, (bytes - engine.chunks.physical()).count());
  }
  Pool* pool = nullptr;
  {
    const Guard hot(engine.hot);
    pool = &engine.books.default_pool();
  }
  std::vector<Served> taken;
  const absl::Cleanup free_all = [&] {
    const Guard hot(engine.hot);
    for (const Served& served : taken) {
      served.block->pending = {};
      served.arena->Free(served.block);
    }
  };
  for (Arena* arena : pool->arenas()) {
    while (true) {
      const Bytes held = engine.chunks.physical();
      const Bytes size = std::min(bytes.Beyond(held).RoundUp(arena->chunk_size()),
                                  capacity.Beyond(held).RoundDown(arena->chunk_size()));
      if (size.empty()) break;
      const Request request = {
          .pool = pool, .arena = arena, .bytes = size.count(), .size = size, .prefer_growth = true};
      UNFRAG_ASSIGN(const Served served, ServeMiss(engine, request));
      taken.push_back(served);
    }
  }
  return absl::OkStatus();
}

void AdmitBlock(Engine& engine, Served served, uint64_t bytes, StreamHold& owner, const char* tag,
                uint8_t flags) {
  const Guard hot(engine.hot);
  Enter(engine.books, served, bytes, owner, tag, flags);
}

}  // namespace unfrag::internal
