// Operations on streams and their work, and on the footprint.

#include <algorithm>

#include "tests/model/runner.h"
#include "unfrag/sim.h"

namespace unfrag::model {

bool Runner::Attach(const Operation& op) {
  StreamModel& stream = streams_[op.stream];
  if (stream.captured && !stream.attached) return false;
  stream.attached |=
      Succeeded(Call([&] { return allocator_->AttachStream(stream.handle); }),
                stream.handle == CU_STREAM_PER_THREAD ? Code::kInvalidArgument : Code::kOk);
  return true;
}

bool Runner::Detach(const Operation& op) {
  StreamModel& stream = streams_[op.stream];
  if (!stream.attached) return false;
  if (Succeeded(Call([&] { return allocator_->DetachStream(stream.handle); }),
                stream.captured ? Code::kFailedPrecondition : Code::kOk)) {
    stream.attached = false;
    if (!stream.foreign && !stream.has_captured) stream.debts = stream.unseen_debts = {};
    ++stream.generation;
  }
  return true;
}

// The new stream gets the old one's handle while its work still runs. One in four is blocking.
bool Runner::ReplaceStream(const Operation& op) {
  StreamModel& stream = streams_[op.stream];
  if (op.stream < kFirstCreatedStream || (stream.captured && !stream.attached)) return false;
  if (Detach(op) && stream.attached) return true;
  const auto is_it = [&](const StreamUse& use) { return use.Is(stream); };
  for (const BlockModel& block : model_.blocks) {
    const bool needs_it = std::any_of(block.users.begin(), block.users.end(), is_it) ||
                          (block.kind == BlockModel::Kind::kGrowable && is_it(block.owner));
    if (needs_it && !block.freed) return false;
  }
  for (BlockModel& block : model_.blocks) {
    const bool only_a_name = block.owner_foreign || block.kind == BlockModel::Kind::kCaptured;
    block.owner_destroyed |= is_it(block.owner) && !only_a_name;
  }
  // To the allocator, two foreign streams with one handle are one stream.
  const OwnedEvent old_work = stream.foreign ? device_.Record(stream.handle) : nullptr;
  if (!stream.foreign) stream.debts = stream.unseen_debts = {};
  device_.DestroyStream(stream.handle);
  stream.blocking = op.value % 4 == 3;
  stream.handle = device_.CreateStream(stream.blocking);
  stream.first_generation = ++stream.generation;
  stream.has_captured = false;
  device_.Wait(stream.handle, old_work);
  return true;
}

bool Runner::Advance(const Operation& op) {
  unfrag_sim_advance_any(op.value, op.value % 64);
  return true;
}

bool Runner::FinishStream(const Operation& op) {
  unfrag_sim_advance(streams_[op.stream].handle, UINT64_MAX);
  return true;
}

// Many frees in a row, to fill whatever the allocator keeps for each free on a busy stream.
bool Runner::Churn(const Operation& op) {
  StreamModel& stream = streams_[op.stream];
  if (stream.captured) return false;
  PayUnseenDebts(stream);
  for (uint64_t i = 0; i < op.value; ++i) {
    const absl::StatusOr<void*> block = allocator_->Allocate(1, stream.handle);
    if (!Granted(block.status(), WholeChunks(1)) || !Succeeded(allocator_->Free(*block))) break;
  }
  return true;
}

bool Runner::Drain(const Operation& /*op*/) {
  device_.Drain();
  for (PoolModel& pool : model_.pools) pool.graphs_unsettled = pool.captures > 0;
  std::erase_if(model_.workspaces, [](const Workspace& freed) { return !freed.graph->exists; });
  return true;
}

bool Runner::Reserve(const Operation& op) {
  const absl::Status status = CallInCompany([&] { return allocator_->Reserve(op.bytes); });
  // It asks for new memory, so what is held already does not help.
  const bool fits = WholeChunks(op.bytes) <= Capacity();
  if (absl::IsResourceExhausted(status) && !fits) return true;
  if (Granted(status, 0))
    UNFRAG_EXPECT(verdict_, allocator_->GetStats().physical_bytes >= op.bytes || disturbed_);
  return true;
}

bool Runner::Trim(const Operation& op) {
  if (Succeeded(CallInCompany([&] { return allocator_->Trim(op.bytes); }))) CheckTrimmed(op.bytes);
  return true;
}

bool Runner::SetBudget(const Operation& op) {
  if (Succeeded(Call([&] { return allocator_->SetBudget(op.bytes); }))) {
    options_.budget_bytes = op.bytes;
    CheckTrimmed(op.bytes);
  }
  return true;
}

bool Runner::EnablePeer(const Operation& /*op*/) {
  if (std::count(program_.machine.begin(), program_.machine.end(), "devices=2") == 0) return false;
  peer_enabled_ |= Succeeded(Call([&] { return allocator_->EnablePeerAccess(1); }));
  for (BlockModel& block : model_.blocks) {
    CheckPages(block.extent);
    if (!block.pool->asleep) TakePages(block.extent, *block.pool);
  }
  return true;
}

}  // namespace unfrag::model
