// The public class: the two hot paths, and the way in to everything else.

#include "unfrag/allocator.h"

#include "absl/strings/str_format.h"
#include "lib/core/allocator/core.h"
#include "lib/core/allocator/overflow.h"
#include "lib/core/base/status.h"

namespace unfrag {
namespace {

using internal::Address;
using internal::Backing;
using internal::Bytes;
using internal::Core;
using internal::PoolRules;
using internal::StreamId;
using internal::StreamSet;
using internal::Synchronized;

[[gnu::always_inline]] inline absl::Status FreeBlock(Core& core, void* block,
                                                     std::optional<Stream> stream) {
  // In a forked child there is nothing to free: the memory is the parent's.
  if (block == nullptr || core.forked()) [[unlikely]]
    return absl::OkStatus();
  internal::MaintenanceDue due;
  if (!core.heap().TryFree(Address(block), stream, due)) [[unlikely]]
    return core.Free(Address(block), stream);
  if (due.any()) [[unlikely]]
    core.Maintain(due);
  return absl::OkStatus();
}

// Runs `change` on a pool that the host made.
absl::Status ChangePool(Core& core, PoolId id, absl::FunctionRef<absl::Status(PoolRules&)> change) {
  UNFRAG_TRY(core.CheckUsable());
  if (id == PoolId::kDefault)
    return absl::InvalidArgumentError("the default pool cannot be released or pinned");
  const auto no_miss_meanwhile = core.backing();
  absl::Status status = core.heap().FindGeneralPool(id).status();
  if (status.ok()) core.heap().ChangePool(id, [&](PoolRules& pool) { status = change(pool); });
  return status;
}

int& PinsOf(PoolRules& pool, Pin reason) {
  return reason == Pin::kAddresses ? pool.address_pins : pool.registrations;
}

// For a report that is up to date.
absl::StatusOr<Synchronized<Backing>::Locked> Polled(Core& core) {
  UNFRAG_TRY(core.CheckUsable());
  auto backing = core.backing();
  UNFRAG_TRY(backing->settler().Poll().status());
  return backing;
}

}  // namespace

NoOverflowScope::NoOverflowScope() { ++internal::overflow_suspensions; }
NoOverflowScope::~NoOverflowScope() { --internal::overflow_suspensions; }

absl::StatusOr<std::unique_ptr<Allocator>> Allocator::Create(const Options& options) {
  UNFRAG_ASSIGN(std::shared_ptr<Core> core, Core::Create(options));
  return std::unique_ptr<Allocator>(new Allocator(std::move(core)));
}

Allocator::Allocator(std::shared_ptr<Core> core) : core_(std::move(core)) {}

Allocator::~Allocator() { Core::Close(std::move(core_)); }

[[gnu::flatten]] absl::StatusOr<void*> Allocator::Allocate(size_t bytes, Stream stream,
                                                           const AllocateOptions& options) {
  const bool plain = bytes - 1 < internal::kMaxBytes.count() && options.pool == PoolId::kDefault &&
                     options.alignment == internal::kBlockStep.count() && options.tag == nullptr &&
                     !options.on_host;
  if (plain && !core_->forked()) [[likely]] {
    if (void* block = core_->heap().TryAllocate(bytes, stream)) [[likely]]
      return block;
  }
  return core_->Allocate(bytes, stream, options);
}

[[gnu::flatten]] absl::Status Allocator::Free(void* block) {
  return FreeBlock(*core_, block, std::nullopt);
}

[[gnu::flatten]] absl::Status Allocator::Free(void* block, Stream stream) {
  return FreeBlock(*core_, block, stream);
}

absl::Status Allocator::RecordUse(void* block, Stream stream) {
  if (block == nullptr) return absl::OkStatus();
  UNFRAG_TRY(core_->CheckUsable());
  UNFRAG_ASSIGN(internal::StreamHold user, core_->HoldUser(stream));
  return core_->heap().RecordUse(Address(block), user);
}

absl::StatusOr<void*> Allocator::AllocateSync(size_t bytes, const AllocateOptions& options) {
  return core_->Allocate(bytes, std::nullopt, options);
}

absl::Status Allocator::FreeSync(void* block) {
  if (block == nullptr || core_->forked()) return absl::OkStatus();
  return core_->FreeSync(Address(block));
}

absl::Status Allocator::AttachStream(Stream stream) {
  UNFRAG_TRY(core_->CheckUsable());
  if (core_->heap().OwnId(stream) != StreamId::kNone) return absl::OkStatus();
  const auto no_miss_meanwhile = core_->backing();
  if (core_->heap().OwnId(stream) != StreamId::kNone) return absl::OkStatus();
  UNFRAG_ASSIGN(const StreamId id, core_->parts().streams.Attach(stream));
  core_->heap().SetAttachedId(stream, id);
  return absl::OkStatus();
}

absl::Status Allocator::DetachStream(Stream stream) {
  if (core_->forked()) return absl::OkStatus();
  const auto backing = core_->backing();
  const StreamId id = core_->heap().OwnId(stream);
  if (id == StreamId::kNone) return absl::InvalidArgumentError("the stream is not attached");
  if (backing->captures().On(id))
    return absl::FailedPreconditionError("call EndCapture before DetachStream");
  UNFRAG_ASSIGN(const bool keeps_id, core_->parts().streams.Detach(id));
  core_->heap().SetAttachedId(stream, core_->parts().streams.ForeignId(stream),
                              keeps_id ? StreamSet(id) : StreamSet());
  return absl::OkStatus();
}

absl::Status Allocator::AttachForeignStream(Stream stream) {
  UNFRAG_TRY(core_->CheckUsable());
  internal::Parts& parts = core_->parts();
  if (IsForeign(parts.heap.AttachedId(stream)) ||
      parts.streams.ForeignId(stream) != StreamId::kNone)
    return absl::OkStatus();
  const auto no_miss_meanwhile = core_->backing();
  const StreamId id = parts.streams.AttachForeign(stream);
  if (parts.heap.AttachedId(stream) == StreamId::kNone) parts.heap.SetAttachedId(stream, id);
  return absl::OkStatus();
}

void Allocator::ExpectUnseenWork() {
  if (!core_->forked()) core_->parts().streams.ExpectUnseenWork();
}

absl::StatusOr<EvictorId> Allocator::AddEvictor(Evictor evictor) {
  UNFRAG_TRY(core_->CheckUsable());
  if (!evictor) return absl::InvalidArgumentError("the evictor is empty");
  return core_->parts().evictors.Add(std::move(evictor));
}

absl::Status Allocator::RemoveEvictor(EvictorId id) {
  if (core_->forked() || core_->parts().evictors.Remove(id)) return absl::OkStatus();
  return absl::InvalidArgumentError("that evictor was removed already, or never added");
}

absl::StatusOr<PoolId> Allocator::CreatePool(const std::string& name) {
  UNFRAG_TRY(core_->CheckUsable());
  return core_->heap().AddPool(name, PoolRules::Purpose::kGeneral, core_->parts().large_kind());
}

absl::Status Allocator::ReleasePool(PoolId pool) {
  UNFRAG_TRY(core_->CheckUsable());
  core_->backing()->captures().NoteRelease(pool);
  return ChangePool(*core_, pool, [](PoolRules& found) {
    if (found.captures > 0)
      return absl::FailedPreconditionError("call EndCapture before ReleasePool");
    found.released = true;
    found.address_pins = found.registrations = 0;
    return absl::OkStatus();
  });
}

absl::Status Allocator::PinPool(PoolId pool, Pin reason) {
  return ChangePool(*core_, pool, [&](PoolRules& found) {
    if (reason == Pin::kRegistration) {
      UNFRAG_TRY(found.CheckAwake());
      if (found.overflowed_blocks > 0) {
        return absl::FailedPreconditionError(
            "the pool cannot be registered: some of its blocks have overflowed into host memory");
      }
    }
    ++PinsOf(found, reason);
    return absl::OkStatus();
  });
}

absl::Status Allocator::UnpinPool(PoolId pool, Pin reason) {
  return ChangePool(*core_, pool, [&](PoolRules& found) {
    int& pins = PinsOf(found, reason);
    if (pins == 0) return absl::FailedPreconditionError("the pool is not pinned for that reason");
    --pins;
    return absl::OkStatus();
  });
}

absl::Status Allocator::AllocateAt(void* address, size_t bytes, Stream stream, PoolId pool) {
  const Address at(address);
  UNFRAG_TRY(core_->CheckUsable());
  if (bytes == 0 || Bytes(bytes) > internal::kMaxBytes || !at.AlignedTo(internal::kBlockStep)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("no block can have %d bytes at %p", bytes, address));
  }
  UNFRAG_ASSIGN(internal::StreamHold owner, core_->Hold(stream));
  const auto backing = core_->backing();
  UNFRAG_ASSIGN(const PoolRules rules, core_->heap().FindGeneralPool(pool));
  UNFRAG_TRY(rules.CheckAwake());
  if (!rules.pinned()) {
    return absl::FailedPreconditionError(
        "AllocateAt needs a pinned pool: others give free addresses away");
  }
  const std::optional<internal::ArenaRef> arena = core_->heap().ArenaAt(pool, at);
  if (!arena || arena->kind.on_host())
    return absl::InvalidArgumentError(absl::StrFormat("%p is not in that pool", address));
  if (owner.may_capture()) UNFRAG_TRY(backing->captures().Route(stream, pool).status());
  // That may have pinned it further.
  const internal::Shape shape = {Bytes(bytes).RoundUp(internal::kBlockStep), internal::kBlockStep,
                                 owner.id()};
  UNFRAG_ASSIGN(const internal::Taken taken,
                backing->ServeMiss({shape, *core_->heap().FindPool(pool), *arena, bytes, at}));
  core_->Admit(taken, bytes, owner, /*tag=*/nullptr);
  return absl::OkStatus();
}

absl::Status Allocator::BeginCapture(Stream stream, PoolId pool) {
  UNFRAG_TRY(core_->CheckUsable());
  const auto backing = core_->backing();
  UNFRAG_ASSIGN(const StreamId id, backing->captures().Check(stream, pool));
  // The last fences before the capture. They let it use what has been freed so far.
  UNFRAG_TRY(backing->settler().Poll(id, internal::Settler::Settling::kForGraph).status());
  backing->captures().Begin(stream, id, pool);
  return absl::OkStatus();
}

absl::Status Allocator::EndCapture(Stream stream) {
  UNFRAG_TRY(core_->CheckUsable());
  return core_->backing()->EndCapture(stream);
}

absl::Status Allocator::Reserve(uint64_t bytes) {
  UNFRAG_TRY(core_->CheckUsable());
  return core_->backing()->Reserve(Bytes(bytes));
}

absl::Status Allocator::Trim(uint64_t keep_bytes) {
  UNFRAG_TRY(core_->CheckUsable());
  return core_->backing()->Trim(Bytes(keep_bytes));
}

absl::Status Allocator::SetBudget(uint64_t bytes) {
  UNFRAG_TRY(core_->CheckUsable());
  return core_->backing()->SetBudget(Bytes(bytes));
}

absl::Status Allocator::EnablePeerAccess(int peer_device) {
  UNFRAG_TRY(core_->CheckUsable());
  UNFRAG_TRY(core_->backing()->AddPeer(peer_device));
  return core_->parts().imports.Lock()->AddPeer(peer_device);
}

int Allocator::device() const { return core_->parts().options.device; }

Stats Allocator::GetStats() const { return core_->forked() ? Stats() : core_->parts().stats(); }

void Allocator::ResetPeaks() {
  if (core_->forked()) return;
  core_->heap().ResetPeak();
  const auto stats = core_->parts().counters.Lock();
  stats->peak_physical_bytes = stats->physical_bytes;
  stats->peak_overflow_bytes = stats->overflow_bytes;
}

absl::StatusOr<Usage> Allocator::GetUsage() {
  UNFRAG_ASSIGN(const auto backing, Polled(*core_));
  return backing->UsageFor(StreamId::kNone);
}

absl::StatusOr<uint64_t> Allocator::LargestAllocation() {
  UNFRAG_ASSIGN(const Usage usage, GetUsage());
  return usage.largest_allocation_bytes;
}

absl::StatusOr<Block> Allocator::FindBlock(const void* block) const {
  UNFRAG_TRY(core_->CheckUsable());
  UNFRAG_ASSIGN(const internal::SpanRecord record, core_->heap().FindBlock(Address(block)));
  return core_->heap().Describe(record);
}

std::vector<Block> Allocator::LargestBlocks(size_t count) const {
  return core_->forked() ? std::vector<Block>() : core_->heap().LargestBlocks(count);
}

absl::StatusOr<Snapshot> Allocator::TakeSnapshot() {
  UNFRAG_ASSIGN(const auto backing, Polled(*core_));
  return backing->TakeSnapshot();
}

absl::StatusOr<std::string> Allocator::Summary() {
  UNFRAG_ASSIGN(const auto backing, Polled(*core_));
  UNFRAG_ASSIGN(const internal::Situation situation, backing->SituationFor(StreamId::kNone));
  return Summarize(situation);
}

void Allocator::SetHistoryLimit(uint64_t events) {
  if (!core_->forked()) core_->parts().journal.SetLimit(events);
}

std::vector<Event> Allocator::History(uint64_t from_sequence) const {
  return core_->forked() ? std::vector<Event>() : core_->parts().journal.Since(from_sequence);
}

void Allocator::MarkStep() {
  if (!core_->forked()) core_->parts().journal.Add(Event::Kind::kStep);
}

absl::Status Allocator::Audit() {
  UNFRAG_TRY(core_->CheckUsable());
  return core_->backing()->Audit();
}

}  // namespace unfrag
