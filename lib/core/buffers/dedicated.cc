// A dedicated block is the one block of a pool whose chunk has its size. The pool is released at
// once, so it goes when the block does.

#include "absl/cleanup/cleanup.h"
#include "lib/core/allocator/core.h"
#include "lib/core/base/status.h"
#include "unfrag/sharing.h"

namespace unfrag {
namespace internal {
namespace {

// Returns the block's whole chunk.
absl::StatusOr<Range> MapDedicated(Core& core, size_t bytes, Stream stream, const char* tag,
                                   Eviction* eviction) {
  UNFRAG_ASSIGN(StreamHold owner, core.Hold(stream));
  const auto backing = core.backing();
  if (Bytes(bytes) > core.parts().device_bytes) return backing->OutOfMemory(bytes);
  UNFRAG_TRY(backing->captures().Refuse(stream, "allocate a dedicated block"));
  const ChunkKind kind = {.size = Bytes(bytes).RoundUp(core.parts().granularity.recommended),
                          .dedicated = true};
  Heap& heap = core.heap();
  const PoolId pool = heap.AddPool("dedicated", PoolRules::Purpose::kDedicatedBlock, kind);
  const absl::Cleanup release = [&] {
    heap.ChangePool(pool, [](PoolRules& rules) { rules.released = true; });
  };
  const PoolRules rules = *heap.FindPool(pool);
  const Shape shape = {Bytes(bytes).RoundUp(kBlockStep), kBlockStep, owner.id()};
  UNFRAG_ASSIGN(const Taken taken,
                backing->ServeMiss({shape, rules, rules.ArenaFor(kMaxBytes), bytes, {}, eviction}));
  return Range::At(Address(core.Admit(taken, bytes, owner, tag, Span::kDedicated)), kind.size);
}

}  // namespace
}  // namespace internal

absl::StatusOr<void*> AllocateDedicated(Allocator& allocator, size_t bytes, Stream stream,
                                        const char* tag) {
  internal::Core& core = *internal::Core::Of(allocator);
  UNFRAG_TRY(core.CheckUsable());
  if (bytes == 0) return nullptr;
  const auto map = [&](internal::Eviction* eviction) {
    return internal::MapDedicated(core, bytes, stream, tag, eviction);
  };
  UNFRAG_ASSIGN(const internal::Range chunk, core.Evicting(map));
  // New pages may hold what was in chunks that this process released (rule 9).
  if (absl::Status zeroed = core.parts().driver.ZeroNow(chunk); !zeroed.ok()) {
    internal::Retry([&] { return core.Free(chunk.begin, std::nullopt); }).IgnoreError();
    return zeroed;
  }
  return chunk.begin.pointer();
}

}  // namespace unfrag
