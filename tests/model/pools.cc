// Operations on pools.

#include <algorithm>

#include "tests/model/runner.h"

namespace unfrag::model {
namespace {

Pin ReasonOf(const Operation& op) {
  return op.value % 4 == 3 ? Pin::kRegistration : Pin::kAddresses;
}

}  // namespace

PoolModel* Runner::GeneralPool(uint64_t slot) const {
  return slot > 0 && slot < kFirstBufferPool ? pools_[slot] : nullptr;
}

void Runner::ForEachExtent(PoolModel& pool, absl::FunctionRef<void(Extent&)> visit) {
  for (BlockModel& block : model_.blocks) {
    if (block.pool == &pool) visit(block.extent);
  }
  for (Extent& kept : pool.kept) visit(kept);
}

// The legacy stream is, while a blocking stream captures (rule 55).
bool Runner::IsBarred(const StreamModel& stream) const {
  return stream.handle == nullptr &&
         std::any_of(streams_.begin(), streams_.end(),
                     [](const StreamModel& other) { return other.captured && other.blocking; });
}

bool Runner::CreatePool(const Operation& op) {
  if (op.pool >= kFirstBufferPool || pools_[op.pool] != nullptr) return false;
  const absl::StatusOr<PoolId> id = allocator_->CreatePool("model");
  if (!Succeeded(id.status())) return true;
  UNFRAG_EXPECT(verdict_, model_.FindPool(*id) == nullptr);
  pools_[op.pool] =
      &model_.pools.emplace_back(PoolModel{.id = *id, .for_graphs = op.pool >= kFirstGraphPool});
  return true;
}

bool Runner::ReleasePool(const Operation& op) {
  PoolModel* pool = GeneralPool(op.pool);
  if (pool == nullptr) return false;
  const bool in_capture = capture_ && capture_->graph.pool == pool;
  if (!Succeeded(Call([&] { return allocator_->ReleasePool(pool->id); }),
                 in_capture ? Code::kFailedPrecondition : Code::kOk)) {
    return true;
  }
  pool->address_pins = pool->registrations = 0;
  pool->released = true;
  pool->ForgetKeptUnlessPinned();
  DiscardGraphsWith(*pool);
  pools_[op.pool] = nullptr;
  Succeeded(allocator_->AllocateSync(1, {.pool = pool->id}).status(), Code::kInvalidArgument);
  return true;
}

bool Runner::PinPool(const Operation& op) {
  PoolModel* pool = GeneralPool(op.pool);
  if (pool == nullptr) return false;
  const bool overflowed =
      std::any_of(model_.blocks.begin(), model_.blocks.end(),
                  [&](const BlockModel& block) { return block.pool == pool && block.overflowed; });
  const bool refused = (pool->asleep || overflowed) && ReasonOf(op) == Pin::kRegistration;
  if (Succeeded(Call([&] { return allocator_->PinPool(pool->id, ReasonOf(op)); }),
                refused ? Code::kFailedPrecondition : Code::kOk)) {
    ++pool->pins(ReasonOf(op));
  }
  return true;
}

bool Runner::UnpinPool(const Operation& op) {
  PoolModel* pool = GeneralPool(op.pool);
  if (pool == nullptr) return false;
  int& pins = pool->pins(ReasonOf(op));
  if (Succeeded(Call([&] { return allocator_->UnpinPool(pool->id, ReasonOf(op)); }),
                pins == 0 ? Code::kFailedPrecondition : Code::kOk)) {
    --pins;
    pool->ForgetKeptUnlessPinned();
  }
  return true;
}

}  // namespace unfrag::model
