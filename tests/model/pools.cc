// Operations on pools, and the graphs that live in them.

#include <algorithm>

#include "tests/model/runner.h"

namespace unfrag::model {
namespace {

Pin ReasonOf(const Operation& op) {
  return op.value % 4 == 3 ? Pin::kRegistration : Pin::kAddresses;
}

void ForgetKeptUnlessPinned(PoolModel& pool) {
  if (!pool.MustBePinned()) pool.kept.clear();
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
  pools_[op.pool] = &model_.pools.emplace_back(PoolModel{.id = *id});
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
  ForgetKeptUnlessPinned(*pool);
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
    ForgetKeptUnlessPinned(*pool);
  }
  return true;
}

bool Runner::BeginCapture(const Operation& op) {
  StreamModel& stream = streams_[op.stream];
  if (capture_ || op.stream < kFirstCreatedStream || op.pool < kFirstGraphPool) return false;
  CreatePool(op);
  PoolModel* pool = GeneralPool(op.pool);
  if (pool == nullptr) return false;
  if (Succeeded(Call([&] { return allocator_->BeginCapture(stream.handle, pool->id); }),
                stream.attached && !pool->asleep ? Code::kOk : Code::kFailedPrecondition)) {
    device_.BeginCapture(stream.handle);
    stream.captured = pool->graphs_unsettled = true;
    capture_ = {.origin = &stream, .graph = {.pool = pool}};
    ++captures_;
  }
  return true;
}

bool Runner::JoinCapture(const Operation& op) {
  StreamModel& stream = streams_[op.stream];
  if (!capture_ || stream.captured || op.stream < kFirstCreatedStream || !stream.attached)
    return false;
  device_.Wait(stream.handle, device_.Record(capture_->origin->handle));
  return stream.captured = true;
}

// The graph takes the place of the one that `value` picks.
bool Runner::EndCapture(const Operation& op) {
  if (!capture_) return false;
  CUstream origin = capture_->origin->handle;
  for (StreamModel& stream : streams_) {
    if (std::exchange(stream.captured, false)) device_.Wait(origin, device_.Record(stream.handle));
  }
  Graph& graph = graphs_[op.value % graphs_.size()];
  Discard(graph);
  graph = std::exchange(capture_, std::nullopt)->graph;
  graph.executable = device_.EndCapture(origin);
  Succeeded(Call([&] { return allocator_->EndCapture(origin); }));
  return true;
}

// On any stream, and in no order with the stream that captured it.
bool Runner::ReplayGraph(const Operation& op) {
  const Graph& graph = graphs_[op.value % graphs_.size()];
  const StreamModel& stream = streams_[op.stream];
  if (graph.executable == nullptr || graph.pool->asleep || stream.captured) return false;
  device_.Wait(stream.handle, graph.pool->last_replay);
  device_.Replay(graph.executable, stream.handle);
  graph.pool->last_replay = device_.Record(stream.handle);
  return true;
}

bool Runner::DestroyGraph(const Operation& op) {
  Graph& graph = graphs_[op.value % graphs_.size()];
  if (graph.executable == nullptr) return false;
  Discard(graph);
  return true;
}

void Runner::Discard(Graph& graph) {
  if (graph.pins) {
    --graph.pool->graphs;
    ForgetKeptUnlessPinned(*graph.pool);
  }
  graph = {};
}

}  // namespace unfrag::model
