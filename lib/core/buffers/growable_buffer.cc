// A growable buffer is the one block of a pool of its own. Growing is a request at a fixed address,
// and what shrinking frees is lent to the rest of the allocator like any other free chunk.

#include "unfrag/growable_buffer.h"

#include "lib/core/allocator/core.h"
#include "lib/core/base/status.h"

namespace unfrag {
namespace internal {
namespace {

// `request` is for the whole buffer.
absl::Status Lengthen(Core& core, Backing& backing, const SpanRecord& block, Request request) {
  const uint64_t requested = request.bytes;
  request.target = block.range.end;
  request.size -= block.range.size();
  request.bytes = request.size.count();
  Taken more;
  if (!request.size.empty()) {
    more = core.heap().TakeAfter(block.range.begin, request);
    if (!more) {
      UNFRAG_ASSIGN(more, backing.ServeMiss(request));
    }
  }
  core.heap().Lengthen(block.range.begin, more, requested);
  return absl::OkStatus();
}

absl::Status Shorten(Core& core, const SpanRecord& block, uint64_t bytes) {
  UNFRAG_ASSIGN(const Pending pending, core.Stamp(block));
  core.heap().Shorten(block.range.begin, pending, bytes);
  return absl::OkStatus();
}

absl::Status Empty(Core& core, Address data) {
  UNFRAG_ASSIGN(const SpanRecord block, core.heap().FindBlock(data));
  return core.EndFree(data, core.Stamp(block));
}

}  // namespace
}  // namespace internal

absl::StatusOr<std::unique_ptr<GrowableBuffer>> GrowableBuffer::Create(Allocator& allocator,
                                                                       size_t max_bytes,
                                                                       const std::string& tag) {
  using internal::Bytes;
  internal::Core& core = *internal::Core::Of(allocator);
  UNFRAG_TRY(core.CheckUsable());
  const Bytes size(max_bytes);
  if (size.empty() || size > internal::kMaxBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a growable buffer's largest size must be from 1 byte to 128 TiB, not ", max_bytes));
  }
  internal::Heap& heap = core.heap();
  const auto backing = core.backing();
  const PoolId pool = heap.AddPool(tag, internal::PoolRules::Purpose::kGrowableBuffer,
                                   core.parts().growable_kind());
  const absl::StatusOr<internal::Range> slots =
      backing->ReserveAddresses(heap.FindPool(pool)->ArenaFor(size), size);
  if (!slots.ok()) {
    heap.ChangePool(pool, [](internal::PoolRules& rules) { rules.released = true; });
    return slots.status();
  }

  std::unique_ptr<GrowableBuffer> buffer(new GrowableBuffer());
  buffer->core_ = internal::Core::Of(allocator);
  buffer->pool_ = pool;
  buffer->data_ = slots->begin.pointer();
  buffer->max_size_ = max_bytes;
  buffer->tag_ = tag;
  return buffer;
}

GrowableBuffer::~GrowableBuffer() {
  const std::shared_ptr<internal::Core> core = core_.lock();
  if (core == nullptr || !core->CheckUsable().ok()) return;
  // If no fence can be recorded, the memory is safer left allocated.
  if (size_ > 0)
    internal::Retry([&] { return internal::Empty(*core, internal::Address(data_)); }).IgnoreError();
  const auto no_miss_meanwhile = core->backing();
  core->heap().ChangePool(pool_, [](internal::PoolRules& rules) { rules.released = true; });
}

absl::Status GrowableBuffer::Resize(size_t bytes, Stream stream) {
  using internal::Bytes;
  const std::shared_ptr<internal::Core> core = core_.lock();
  if (core == nullptr) return absl::FailedPreconditionError("the allocator has been destroyed");
  UNFRAG_TRY(core->CheckUsable());
  if (bytes > max_size_) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot grow to ", bytes, " bytes: the buffer was created for ", max_size_));
  }
  UNFRAG_ASSIGN(internal::StreamHold user, core->HoldUser(stream));
  internal::Heap& heap = core->heap();
  const internal::Address data(data_);
  const auto resize = [&](internal::Eviction* eviction) -> absl::Status {
    const auto backing = core->backing();
    UNFRAG_TRY(backing->captures().Refuse(stream, "resize a buffer"));
    if (size_ > 0) UNFRAG_TRY(heap.RecordUse(data, user));
    const internal::PoolRules pool = *heap.FindPool(pool_);
    const internal::Shape shape = {Bytes(bytes).RoundUp(internal::kBlockStep), internal::kBlockStep,
                                   user.id()};
    const internal::Request request = {shape, pool, pool.ArenaFor(Bytes(max_size_)),
                                       bytes, data, eviction};
    if (bytes > 0) UNFRAG_TRY(request.pool.CheckAwake());
    if (bytes > 0 && size_ == 0) {
      UNFRAG_ASSIGN(const internal::Taken taken, backing->ServeMiss(request));
      core->Admit(taken, bytes, user, tag_.c_str(), internal::Span::kGrowable);
    } else if (bytes > 0) {
      UNFRAG_ASSIGN(const internal::SpanRecord block, heap.FindBlock(data));
      UNFRAG_TRY(request.size < block.range.size()
                     ? internal::Shorten(*core, block, bytes)
                     : internal::Lengthen(*core, *backing, block, request));
    }
    backing->AfterRequest(user.id());
    return absl::OkStatus();
  };
  UNFRAG_TRY(core->Evicting(resize));
  if (bytes == 0 && size_ > 0) UNFRAG_TRY(internal::Empty(*core, data));
  size_ = bytes;
  return absl::OkStatus();
}

}  // namespace unfrag
