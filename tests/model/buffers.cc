// Operations on buffers that grow, sleep and are shared.

#include <sys/socket.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "lib/core/base/file_descriptor.h"
#include "tests/model/runner.h"
#include "unfrag/sim.h"
#include "unfrag/sleep.h"

namespace unfrag::model {
namespace {

// Keeping and sharing copy real bytes in the simulator, which takes time.
constexpr uint64_t kMostBytesCopied = 6 << 20;

}  // namespace

bool Runner::CreateBuffer(const Operation& op) {
  if (op.pool < kFirstBufferPool || pools_[op.pool] != nullptr || op.bytes == 0) return false;
  absl::StatusOr<std::unique_ptr<GrowableBuffer>> buffer;
  const auto create = [&] {
    return (buffer = GrowableBuffer::Create(*allocator_, op.bytes)).status();
  };
  if (Granted(Call(create), 0)) {
    const PoolId id = (*buffer)->pool();
    pools_[op.pool] = &model_.pools.emplace_back(PoolModel{.id = id, .buffer = *std::move(buffer)});
  }
  return true;
}

bool Runner::ResizeBuffer(const Operation& op) {
  if (op.pool < kFirstBufferPool || pools_[op.pool] == nullptr) return false;
  PoolModel& pool = *pools_[op.pool];
  GrowableBuffer& buffer = *pool.buffer;
  StreamModel& stream = streams_[op.stream];
  const uint64_t slot = op.pool - kFirstBufferPool;
  BlockModel* block = blocks_[slot];
  const uint64_t before = buffer.size();
  const uint64_t after = std::min<uint64_t>(op.bytes, buffer.max_size()) / 512 * 512;
  if (block != nullptr) ReadLastTime(*block);

  PayUnseenDebts(stream);
  const absl::Status status = CallInCompany([&] { return buffer.Resize(after, stream.handle); });
  if (block != nullptr) block->users.push_back({&stream, stream.generation});
  const uint64_t chunk = absl::IsResourceExhausted(status) ? ChunkSizeAt(buffer.data()) : 0;
  const bool resized = Granted(
      status, WholeChunks(std::max(before, after), chunk) - WholeChunks(before, chunk),
      stream.captured || (pool.asleep && after > 0) ? Code::kFailedPrecondition : Code::kOk);
  UNFRAG_EXPECT_EQ(verdict_, buffer.size(), resized ? after : before);
  if (!resized || after == before) return true;

  if (block == nullptr) {
    Enter({.block = slot, .stream = op.stream}, {reinterpret_cast<uint64_t>(buffer.data()), after},
          BlockModel::Kind::kGrowable, pool);
  } else if (after == 0) {
    Release(slot, {}, absl::OkStatus);
  } else {
    Extent& extent = block->extent;
    std::erase_if(extent.pages, [&](Page page) { return page.address >= extent.address + after; });
    std::erase_if(block->marks, [&](BlockModel::Mark mark) { return mark.offset >= after; });
    CheckPages(extent);
    extent.bytes = after;
    TakePages(extent, pool);
    if (after > before) Write(*block, stream, before);
  }
  return true;
}

bool Runner::DestroyBuffer(const Operation& op) {
  if (op.pool < kFirstBufferPool || pools_[op.pool] == nullptr) return false;
  const uint64_t slot = op.pool - kFirstBufferPool;
  if (blocks_[slot] != nullptr) ReadLastTime(*blocks_[slot]);
  CalmLastingFaults();
  Succeeded(Call([&] {
    std::exchange(pools_[op.pool], nullptr)->buffer.reset();
    return absl::OkStatus();
  }));
  if (blocks_[slot] != nullptr) Release(slot, {}, absl::OkStatus);
  return true;
}

// Keeps the contents if `value` is odd and they are few.
bool Runner::Sleep(const Operation& op) {
  PoolModel* pool = op.pool > 0 ? pools_[op.pool] : nullptr;
  if (pool == nullptr || pool->asleep) return false;
  uint64_t live = 0;
  bool refused = capture_ || pool->registrations > 0;
  for (const BlockModel& block : model_.blocks) {
    if (block.pool != pool) continue;
    live += block.extent.bytes;
    refused |= block.exports > 0;
  }
  const bool keep = op.value % 2 == 1 && live <= kMostBytesCopied;
  const uint64_t held = allocator_->GetStats().physical_bytes;
  const uint64_t held_on_host = allocator_->GetStats().overflow_bytes;
  const auto sleep = [&] {
    return unfrag::Sleep(*allocator_, pool->id, keep ? Contents::kKeep : Contents::kDrop);
  };
  if (!Succeeded(Call(sleep), refused ? Code::kFailedPrecondition : Code::kOk)) return true;

  pool->asleep = true;
  pool->bytes_to_wake = disturbed_ ? kUnlimited : held - allocator_->GetStats().physical_bytes;
  pool->host_bytes_to_wake =
      disturbed_ ? held_on_host : held_on_host - allocator_->GetStats().overflow_bytes;
  ForEachExtent(*pool, [&](Extent& extent) {
    UNFRAG_EXPECT(verdict_, disturbed_ || unfrag_sim_physical_address(extent.address) == 0);
    extent.pages.clear();
  });
  for (BlockModel& block : model_.blocks) {
    if (block.pool == pool && !keep) block.marks.clear();
  }
  return true;
}

// Its blocks are then used at once, on the given stream.
bool Runner::Wake(const Operation& op) {
  PoolModel* pool = pools_[op.pool];
  if (pool == nullptr || !pool->asleep) return false;
  const absl::Status status = Call([&] { return unfrag::Wake(*allocator_, pool->id); });
  // A block that has overflowed wakes on the host, within the cap.
  if (absl::StrContains(status.message(), "its cap is reached") &&
      pool->host_bytes_to_wake > BytesWithinReach({.on_host = true}))
    return true;
  if (!Granted(status, pool->bytes_to_wake, capture_ ? Code::kFailedPrecondition : Code::kOk)) {
    return true;
  }
  pool->asleep = false;
  ForEachExtent(*pool, [&](Extent& extent) { TakePages(extent, *pool); });
  for (uint64_t slot = 0; slot < kBlockSlots; ++slot) {
    if (blocks_[slot] != nullptr && blocks_[slot]->pool == pool) {
      Use({.block = slot, .stream = op.stream});
    }
  }
  return true;
}

// Exports a block, imports it into this same process, and reads it there without declaring that.
bool Runner::Share(const Operation& op) {
  BlockModel* block = Freeable(op.block);
  StreamModel& stream = streams_[op.stream];
  if (capture_ || !MayTouch(block, stream) || block->extent.bytes > kMostBytesCopied) return false;
  int ends[2] = {-1, -1};
  if (!UNFRAG_EXPECT(verdict_, socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0)) return true;
  absl::StatusOr<std::unique_ptr<ImportedBlock>> imported;
  CalmLastingFaults();
  const absl::Status status = Call([&] {
    const internal::FileDescriptor sender(ends[0]);
    const internal::FileDescriptor receiver(ends[1]);
    absl::Status sent = Export(*allocator_, block->extent.pointer(), sender.get());
    if (!sent.ok()) return sent;
    return (imported = ImportedBlock::Import(*allocator_, receiver.get())).status();
  });
  NoteForeignHandles();
  if (block->overflowed) return !Succeeded(status, Code::kFailedPrecondition);
  if (!status.ok()) {
    UNFRAG_EXPECT(verdict_, disturbed_ || addresses_limited_, status.ToString());
    Succeeded(allocator_->GetUsage().status());  // It learns that the export is over.
    return true;
  }
  UNFRAG_EXPECT_EQ(verdict_, (*imported)->size(), block->extent.bytes);
  Read(*block, stream, reinterpret_cast<uint64_t>((*imported)->data()));
  ++block->exports;
  imports_.push_back({*std::move(imported), block});
  return true;
}

bool Runner::EndShare(const Operation& op) {
  if (imports_.empty() || capture_) return false;
  std::swap(imports_[op.value % imports_.size()], imports_.back());
  BlockModel& block = *imports_.back().block;
  CalmLastingFaults();
  Succeeded(Call([&] {
    imports_.pop_back();
    return absl::OkStatus();
  }));
  NoteForeignHandles();
  Succeeded(allocator_->GetUsage().status());
  --block.exports;
  model_.Retire(block);
  return true;
}

}  // namespace unfrag::model
