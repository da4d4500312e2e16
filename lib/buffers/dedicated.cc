// A dedicated block is the one block of a pool whose chunk has its size. The pool is released at
// once, so it goes when the block does.

#include "lib/allocator/allocation.h"
#include "lib/allocator/capture.h"
#include "lib/allocator/deallocation.h"
#include "lib/base/status.h"
#include "unfrag/sharing.h"

namespace unfrag {
namespace internal {
namespace {

// Returns the block's whole chunk.
absl::StatusOr<Range> MapDedicated(Engine& engine, size_t bytes, Stream stream, const char* tag) {
  UNFRAG_ASSIGN(StreamHold owner, StreamHold::Of(engine, stream));
  const Guard slow(engine.slow);
  if (Bytes(bytes) > engine.device_bytes) return OutOfMemory(engine, bytes);
  UNFRAG_TRY(RefuseCapture(engine, stream, "allocate a dedicated block"));
  const ChunkKind kind = {.size = Bytes(bytes).RoundUp(engine.granularity.recommended),
                          .dedicated = true};
  Request request = {
      .bytes = bytes, .size = Bytes(bytes).RoundUp(kBlockStep), .stream = owner.id()};
  {
    const Guard hot(engine.hot);
    request.pool = &engine.books.AddPool("dedicated", Pool::Purpose::kDedicatedBlock, kind);
    request.arena = &request.pool->large;
  }
  const absl::StatusOr<Served> served = ServeMiss(engine, request);
  if (served.ok()) AdmitBlock(engine, *served, bytes, owner, tag, Span::kDedicated);
  const Guard hot(engine.hot);
  request.pool->released = true;
  if (!served.ok()) return served.status();
  return Range::At(served->block->address, kind.size);
}

}  // namespace
}  // namespace internal

absl::StatusOr<void*> AllocateDedicated(Allocator& allocator, size_t bytes, Stream stream,
                                        const char* tag) {
  internal::Engine& engine = *internal::Access::EngineOf(allocator);
  UNFRAG_TRY(engine.CheckUsable());
  if (bytes == 0) return nullptr;
  UNFRAG_ASSIGN(const internal::Range chunk, internal::MapDedicated(engine, bytes, stream, tag));
  // New pages may hold what was in chunks that this process released (rule 9).
  if (absl::Status zeroed = engine.driver->ZeroNow(chunk); !zeroed.ok()) {
    internal::Retry([&] { return FreeBlock(engine, chunk.begin); }).IgnoreError();
    return zeroed;
  }
  return chunk.begin.pointer();
}

}  // namespace unfrag
