// Operations on blocks. Each block is written in full when it is new and read in full before it is
// freed, so that any two lives of the same memory conflict unless the allocator orders them.

#include <algorithm>
#include <iterator>
#include <thread>

#include "absl/algorithm/container.h"
#include "tests/model/runner.h"
#include "unfrag/sim.h"

namespace unfrag::model {
namespace {

using Kind = BlockModel::Kind;

uint64_t AddressOf(const absl::StatusOr<void*>& block) {
  return reinterpret_cast<uint64_t>(block.value_or(nullptr));
}

absl::StatusCode Refused(bool refused) {
  return refused ? absl::StatusCode::kFailedPrecondition : absl::StatusCode::kOk;
}

}  // namespace

bool Runner::IsVacant(uint64_t slot) const {
  return slot >= kFirstPlainBlock && blocks_[slot] == nullptr;
}

BlockModel* Runner::Freeable(uint64_t slot) const {
  return slot >= kFirstPlainBlock ? blocks_[slot] : nullptr;
}

// A pool that does not exist stands for the default one.
PoolModel& Runner::NamedPool(const Operation& op) {
  PoolModel* pool = streams_[op.stream].captured ? nullptr : GeneralPool(op.pool);
  if (pool == nullptr) return *pools_[0];
  pool->used_outside_captures = true;
  return *pool;
}

// Captured work and other work keep to their own blocks, but for UseInGraph.
bool Runner::MayTouch(const BlockModel* block, const StreamModel& stream) const {
  if (block == nullptr || block->pool->asleep || IsBarred(stream)) return false;
  return stream.captured ? block->capture == captures_ : block->kind != Kind::kCaptured;
}

BlockModel& Runner::Enter(const Operation& op, const Extent& extent, Kind kind, PoolModel& pool) {
  StreamModel& stream = streams_[op.stream];
  UNFRAG_EXPECT(verdict_, extent.address % 512 == 0 && !model_.Overlaps(extent));
  const absl::StatusOr<Block> found = allocator_->FindBlock(extent.pointer());
  UNFRAG_EXPECT(verdict_, found.ok() && found->bytes == extent.bytes);
  UNFRAG_EXPECT(verdict_, !found.ok() || kind == Kind::kDedicated || found->pool == pool.id);

  BlockModel& block =
      model_.blocks.emplace_back(BlockModel{.extent = extent,
                                            .kind = kind,
                                            .pool = &pool,
                                            .owner = {&stream, stream.generation},
                                            .capture = kind == Kind::kCaptured ? captures_ : 0});
  block.overflowed = found.ok() && found->overflowed;
  block.owner_foreign = stream.foreign && !stream.attached;
  if (block.overflowed && op.kind != Operation::kAllocateOnHost) CheckOverflow(block);
  blocks_[op.block] = &block;
  TakePages(block.extent, pool);
  if (kind == Kind::kDedicated) {
    UNFRAG_EXPECT_EQ(verdict_, block.extent.pages.size(), 1U);
    device_.ExpectByte(stream.handle, extent.address + extent.bytes - 1, 0);
  }
  Write(block, stream, 0);
  return block;
}

void Runner::Write(BlockModel& block, StreamModel& stream, uint64_t from) {
  const Extent& extent = block.extent;
  TakeFromGraphs(block, stream);
  // A block that is ready for any stream owes nothing to this one's past.
  if (!stream.captured && block.kind != Kind::kStreamless)
    device_.Wait(stream.handle, std::exchange(stream.debts, {}));
  device_.Launch(stream.handle, extent.address + from, extent.bytes - from, UNFRAG_SIM_WRITE);
  if (!stream.captured) {
    ++last_mark_;
    for (const uint64_t offset : {from, extent.bytes - 1}) {
      device_.WriteByte(stream.handle, extent.address + offset, last_mark_);
      block.marks.push_back({offset, last_mark_});
    }
  }
  device_.Wait(stream.handle, block.ready);
  block.ready = device_.Record(stream.handle);
}

void Runner::Read(BlockModel& block, StreamModel& stream, uint64_t address) {
  device_.Wait(stream.handle, block.ready);
  device_.Launch(stream.handle, address, block.extent.bytes, UNFRAG_SIM_READ);
  for (const auto& [offset, value] : block.marks) {
    device_.ExpectByte(stream.handle, address + offset, value);
  }
  if (block.owner.Is(stream)) block.ready = device_.Record(stream.handle);
}

// `value` is the alignment's power of two, if any.
bool Runner::Allocate(const Operation& op) {
  StreamModel& stream = streams_[op.stream];
  if (!IsVacant(op.block)) return false;
  PoolModel& named = NamedPool(op);
  PoolModel& pool = stream.captured ? *capture_->graph.pool : named;
  const AllocateOptions options = {.alignment = op.value == 0 ? 512 : size_t{1} << op.value % 31,
                                   .pool = named.id,
                                   .tag = op.bytes % 7 == 0 ? "tagged" : nullptr};
  PayUnseenDebts(stream);
  const uint64_t overflowed = allocator_->GetStats().overflowed_bytes;
  absl::StatusOr<void*> block;
  plain_request_ = op.bytes;
  evictions_before_request_ = tally_.evictions;
  const absl::Status status = CallInCompany(
      [&] { return (block = allocator_->Allocate(op.bytes, stream.handle, options)).status(); });
  plain_request_ = 0;
  CheckLastResorts(op.bytes, options.alignment);
  if (absl::IsResourceExhausted(status) || allocator_->GetStats().overflowed_bytes > overflowed) {
    const bool evictor_was_spent = !evictor_helps_ || !Victim();
    UNFRAG_EXPECT(verdict_, evictor_was_spent || Hindered() || WholeChunks(op.bytes) > Capacity());
  }
  if (!Granted(status, WholeChunks(op.bytes), Refused(pool.asleep && op.bytes > 0))) return true;
  UNFRAG_EXPECT(verdict_, (*block == nullptr) == (op.bytes == 0));
  UNFRAG_EXPECT_EQ(verdict_, AddressOf(block) % options.alignment, 0U);
  if (op.bytes == 0) return true;
  if (stream.captured && !std::exchange(capture_->graph.pins, true)) ++pool.graphs;
  Enter(op, {AddressOf(block), op.bytes}, stream.captured ? Kind::kCaptured : Kind::kPlain, pool);
  return true;
}

bool Runner::AllocateSync(const Operation& op) {
  if (!IsVacant(op.block) || streams_[op.stream].captured || op.bytes == 0) return false;
  PoolModel& pool = NamedPool(op);
  absl::StatusOr<void*> block;
  const absl::Status status = CallInCompany(
      [&] { return (block = allocator_->AllocateSync(op.bytes, {.pool = pool.id})).status(); });
  if (Granted(status, WholeChunks(op.bytes), Refused(pool.asleep))) {
    Enter(op, {AddressOf(block), op.bytes}, Kind::kStreamless, pool);
  }
  return true;
}

// `value` picks a range that was freed while the pool was pinned.
bool Runner::AllocateAt(const Operation& op) {
  PoolModel* pool = op.pool < kFirstGraphPool ? pools_[op.pool] : nullptr;
  StreamModel& stream = streams_[op.stream];
  if (!IsVacant(op.block) || pool == nullptr || pool->kept.empty() || stream.captured) return false;
  PayUnseenDebts(stream);
  const Extent range = pool->kept[op.value % pool->kept.size()];
  const Code expected =
      model_.Overlaps(range) && !pool->asleep ? Code::kInvalidArgument : Refused(pool->asleep);
  const absl::Status status = Call([&] {
    return allocator_->AllocateAt(range.pointer(), range.bytes, stream.handle, pool->id);
  });
  if (Granted(status, 0, expected)) Enter(op, range, Kind::kPlain, *pool);
  return true;
}

bool Runner::AllocateDedicated(const Operation& op) {
  StreamModel& stream = streams_[op.stream];
  if (!IsVacant(op.block) || op.bytes == 0) return false;
  PayUnseenDebts(stream);
  CalmLastingFaults();
  absl::StatusOr<void*> block;
  const absl::Status status = CallInCompany([&] {
    return (block = unfrag::AllocateDedicated(*allocator_, op.bytes, stream.handle)).status();
  });
  if (Granted(status, WholeChunks(op.bytes), Refused(stream.captured))) {
    Enter(op, {AddressOf(block), op.bytes}, Kind::kDedicated, *pools_[0]);
  }
  return true;
}

bool Runner::AllocateOnHost(const Operation& op) {
  StreamModel& stream = streams_[op.stream];
  if (!IsVacant(op.block) || stream.captured || op.bytes == 0) return false;
  PoolModel& pool = NamedPool(op);
  if (pool.MayBePinned() != pool.MustBePinned()) return false;
  PayUnseenDebts(stream);
  const AllocateOptions options = {.pool = pool.id, .on_host = true};
  const uint64_t overflowed = allocator_->GetStats().overflowed_bytes;
  absl::StatusOr<void*> block;
  const absl::Status status = CallInCompany(
      [&] { return (block = allocator_->Allocate(op.bytes, stream.handle, options)).status(); });
  UNFRAG_EXPECT_EQ(verdict_, allocator_->GetStats().overflowed_bytes, overflowed);
  if (Granted(status, WholeChunks(op.bytes),
              Refused(options_.overflow_bytes == 0 || pool.asleep || pool.MustBePinned()),
              {.on_host = true})) {
    const bool on_host = Enter(op, {AddressOf(block), op.bytes}, Kind::kPlain, pool).overflowed;
    UNFRAG_EXPECT(verdict_, on_host);
  }
  return true;
}

// Promise 4. The block is freed again at once, unless `value` is a multiple of eight.
bool Runner::AllocateLargest(const Operation& op) {
  if (!IsVacant(op.block) || capture_) return false;
  // First, as a destroyed graph may let go at any moment.
  const uint64_t room = BytesWithinReach(
      {.beside_reserve = options_.overflow_bytes > 0 && RanShort(), .waits = false});
  const absl::StatusOr<uint64_t> largest = allocator_->LargestAllocation();
  if (!Succeeded(largest.status())) return true;
  UNFRAG_EXPECT(verdict_, *largest >= room, *largest, " against ", room);
  if (*largest == 0) return true;
  PayUnseenDebts(streams_[op.stream]);
  absl::StatusOr<void*> block;
  const absl::Status status = Call([&] {
    return (block = allocator_->Allocate(*largest, streams_[op.stream].handle)).status();
  });
  if (!Granted(status, 0)) return true;
  Enter(op, {AddressOf(block), *largest}, Kind::kPlain, *pools_[0]);
  if (op.value % 8 != 0) Free(op);
  return true;
}

bool Runner::Use(const Operation& op) {
  BlockModel* block = blocks_[op.block];
  StreamModel& stream = streams_[op.stream];
  if (!MayTouch(block, stream)) return false;
  if (!block->owner.Is(stream)) {
    const auto declare = [&] {
      return allocator_->RecordUse(block->extent.pointer(), stream.handle);
    };
    if (!Succeeded(Call(declare))) return true;
    block->users.push_back({&stream, stream.generation});
  }
  Read(*block, stream, block->extent.address);
  return true;
}

bool Runner::UseUndeclared(const Operation& op) {
  BlockModel* block = Freeable(op.block);
  StreamModel& stream = streams_[op.stream];
  if (options_.reuse == Reuse::kAfterDeclaredStreams || !stream.attached || stream.captured ||
      !MayTouch(block, stream)) {
    return false;
  }
  Read(*block, stream, block->extent.address);
  block->undeclared_reads.push_back(device_.Record(stream.handle));
  return true;
}

// Blocks that are freed with no other call between. Each pair of bits in `value` may change a
// block's stream or size, or give it a second user.
bool Runner::Temporaries(const Operation& op) {
  enum Change { kNone, kStream, kSize, kUser, kChanges };
  if (capture_ || op.bytes == 0) return false;
  StreamModel& other = streams_[(op.stream + 1) % kStreamSlots];
  for (uint64_t rest = op.value * kChanges; rest > 0; rest /= kChanges) {
    const uint64_t change = rest % kChanges;
    StreamModel& stream = change == kStream ? other : streams_[op.stream];
    const uint64_t bytes = change == kSize ? 2 * op.bytes : op.bytes;
    PayUnseenDebts(stream);
    const absl::StatusOr<void*> address = allocator_->Allocate(bytes, stream.handle);
    if (!Granted(address.status(), WholeChunks(bytes))) break;
    BlockModel block = {.extent = {AddressOf(address), bytes}, .pool = pools_[0]};
    UNFRAG_EXPECT(verdict_, !model_.Overlaps(block.extent));
    TakePages(block.extent, *pools_[0]);
    Write(block, stream, 0);
    const bool shared = change == kUser && Succeeded(allocator_->RecordUse(*address, other.handle));
    Read(block, shared ? other : stream, block.extent.address);
    if (!Succeeded(allocator_->Free(*address))) break;
  }
  return true;
}

void Runner::ReadLastTime(BlockModel& block) {
  CheckPages(block.extent);
  if (block.owner.current() && MayTouch(&block, *block.owner.stream)) {
    Read(block, *block.owner.stream, block.extent.address);
  }
}

void Runner::Release(uint64_t slot, StreamUse heir, absl::FunctionRef<absl::Status()> release,
                     Code expected) {
  BlockModel& block = *blocks_[slot];
  if (!Succeeded(release(), expected)) return;
  // A foreign stream's memory goes to whichever stream has its handle.
  if (heir.inherits() || (heir == block.owner && block.owner_foreign)) {
    absl::c_copy(block.undeclared_reads, std::back_inserter(heir.stream->debts));
    absl::c_copy(block.unseen_reads, std::back_inserter(heir.stream->unseen_debts));
    // Its next request may have begun already.
    if (in_company_ || evicting_) PayUnseenDebts(*heir.stream);
  }
  LeaveToGraphs(block, heir);
  block.freed = true;
  blocks_[slot] = nullptr;
  model_.Retire(block);
}

// The stream is named only if the block's own has been destroyed.
bool Runner::Free(const Operation& op) {
  BlockModel* block = Freeable(op.block);
  if (block == nullptr) return false;
  if (block->owner_destroyed) return FreeOn(op);
  ReadLastTime(*block);
  const auto free = [&] { return allocator_->Free(block->extent.pointer()); };
  Release(
      op.block, block->owner, [&] { return Call(free); },
      Refused(capture_ && block->kind == Kind::kStreamless));
  return true;
}

bool Runner::FreeOn(const Operation& op) {
  BlockModel* block = Freeable(op.block);
  StreamModel& stream = streams_[op.stream];
  if (block == nullptr || (!MayTouch(block, stream) && !block->pool->asleep)) return false;
  ReadLastTime(*block);
  if (MayTouch(block, stream)) device_.Wait(stream.handle, block->ready);
  if (!block->owner.Is(stream)) {
    for (const auto& graph : block->graphs) device_.Wait(stream.handle, graph->last_launch);
  }
  const auto free = [&] { return allocator_->Free(block->extent.pointer(), stream.handle); };
  Release(op.block, {&stream, stream.generation}, [&] { return Call(free); });
  return true;
}

bool Runner::FreeSync(const Operation& op) {
  BlockModel* block = Freeable(op.block);
  if (block == nullptr) return false;
  ReadLastTime(*block);
  const auto free = [&] { return allocator_->FreeSync(block->extent.pointer()); };
  Release(
      op.block, {}, [&] { return Call(free); }, Refused(capture_.has_value()));
  return true;
}

// On a thread that has no context, and for which the per-thread stream is another stream.
bool Runner::FreeElsewhere(const Operation& op) {
  BlockModel* block = Freeable(op.block);
  if (block == nullptr || block->owner_destroyed || block->kind == Kind::kStreamless) return false;
  ReadLastTime(*block);
  Release(op.block, block->owner, [&] {
    absl::Status status;
    std::thread([&] {
      unfrag_sim_pause();
      status = allocator_->Free(block->extent.pointer());
    }).join();
    return status;
  });
  return true;
}

bool Runner::FreeWrongly(const Operation& op) {
  const BlockModel* block = blocks_[op.block];
  if (block == nullptr) return false;
  const Extent wrong = {block->extent.address + (block->kind == Kind::kGrowable ? 0 : 256)};
  Succeeded(Call([&] { return allocator_->Free(wrong.pointer()); }), Code::kInvalidArgument);
  return true;
}

}  // namespace unfrag::model
