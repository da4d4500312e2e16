// Operations on graphs. A launch writes again to all that its capture allocated, and reads again
// the ordinary blocks that its capture read, whether they have been freed since or not.

#include <algorithm>

#include "absl/algorithm/container.h"
#include "tests/model/runner.h"
#include "unfrag/sim.h"

namespace unfrag::model {
namespace {

Extent Padded(const Extent& extent) { return {extent.address, extent.padded_bytes()}; }

}  // namespace

bool Runner::BeginCapture(const Operation& op) {
  StreamModel& stream = streams_[op.stream];
  if (capture_ || op.stream < kFirstCreatedStream || op.pool < kFirstGraphPool) return false;
  CreatePool(op);
  PoolModel* pool = GeneralPool(op.pool);
  if (pool == nullptr) return false;
  if (Succeeded(Call([&] { return allocator_->BeginCapture(stream.handle, pool->id); }),
                stream.attached && !pool->asleep ? Code::kOk : Code::kFailedPrecondition)) {
    device_.BeginCapture(stream.handle);
    stream.captured = stream.has_captured = pool->graphs_unsettled = true;
    capture_ = {.origin = &stream,
                .graph = {.pool = pool, .model = std::make_shared<GraphModel>()}};
    ++pool->captures;
    ++captures_;
  }
  return true;
}

bool Runner::Join(uint64_t slot) {
  StreamModel& stream = streams_[slot];
  if (!capture_ || stream.captured || slot < kFirstCreatedStream) return false;
  device_.Wait(stream.handle, device_.Record(capture_->origin->handle));
  return stream.captured = stream.has_captured = true;
}

bool Runner::JoinCapture(const Operation& op) {
  return streams_[op.stream].attached && Join(op.stream);
}

bool Runner::JoinRaw(const Operation& op) {
  const StreamModel& stream = streams_[op.stream];
  if (stream.attached || stream.foreign || !Join(op.stream)) return false;
  return expects_unseen_work_ = true;
}

// As a graph uses a library's workspace. The allocator is not told.
bool Runner::UseInGraph(const Operation& op) {
  BlockModel* block = Freeable(op.block);
  if (!capture_ || block == nullptr || !IsOrdinary(*block)) return false;
  const std::shared_ptr<GraphModel>& graph = capture_->graph.model;
  if (absl::c_linear_search(block->graphs, graph)) return false;
  device_.Launch(capture_->origin->handle, block->extent.address, block->extent.bytes,
                 UNFRAG_SIM_READ);
  block->graphs.push_back(graph);
  graph->predecessors.push_back(block->ready);
  return graph->reads_ordinary_blocks = true;
}

// The graph takes the place of the one that `value` picks.
bool Runner::EndCapture(const Operation& op) {
  if (!capture_) return false;
  CUstream origin = capture_->origin->handle;
  std::vector<StreamModel*> members;
  for (StreamModel& stream : streams_) {
    if (!std::exchange(stream.captured, false)) continue;
    device_.Wait(origin, device_.Record(stream.handle));
    members.push_back(&stream);
  }
  Graph& graph = graphs_[op.value % graphs_.size()];
  Discard(graph);
  graph = std::exchange(capture_, std::nullopt)->graph;
  graph.executable = device_.EndCapture(origin);
  graph.pool->stands_for_a_graph |= !graph.pins;
  // A stream may have got its own frees back in the capture, with their work still to run.
  if (graph.pool->used_outside_captures) {
    for (StreamModel* stream : members) {
      PayUnseenDebts(*stream);
      device_.Wait(stream->handle, std::exchange(stream->debts, {}));
      graph.model->predecessors.push_back(device_.Record(stream->handle));
    }
  }
  Succeeded(Call([&] { return allocator_->EndCapture(origin); }));
  return true;
}

// On any stream, and in no order with the stream that captured it.
bool Runner::ReplayGraph(const Operation& op) {
  const Graph& graph = graphs_[op.value % graphs_.size()];
  const StreamModel& stream = streams_[op.stream];
  if (graph.executable == nullptr || graph.pool->asleep || stream.captured) return false;
  ForgetFlushedWorkspaces();
  if (!graph.model->launchable) return false;
  device_.Wait(stream.handle, std::exchange(graph.model->predecessors, {}));
  device_.Wait(stream.handle, graph.pool->last_replay);
  device_.Replay(graph.executable, stream.handle);
  graph.model->last_launch = graph.pool->last_replay = device_.Record(stream.handle);
  tally_.launches_over_freed_blocks += absl::c_count_if(
      model_.workspaces, [&](const Workspace& freed) { return freed.graph == graph.model; });
  return true;
}

bool Runner::DestroyGraph(const Operation& op) {
  Graph& graph = graphs_[op.value % graphs_.size()];
  if (graph.executable == nullptr) return false;
  Discard(graph);
  return true;
}

void Runner::Discard(Graph& graph) {
  if (graph.pool == nullptr) return;
  graph.model->exists = false;
  --graph.pool->captures;
  if (graph.pins) --graph.pool->graphs;
  graph.pool->ForgetKeptUnlessPinned();
  graph = {};
}

// A framework releases a pool only as it destroys the graphs. Any program must do so with a graph
// whose end the allocator has no other way to learn, and its last launch is then unseen work.
void Runner::DiscardGraphsWith(PoolModel& pool) {
  for (Graph& graph : graphs_) {
    if (graph.pool != &pool) continue;
    if (expects_unseen_work_ || (!graph.pins && graph.model->reads_ordinary_blocks)) Discard(graph);
  }
  if (pool.stands_for_a_graph && !spares_unseen_readers_) device_.Drain();
}

bool Runner::IsOrdinary(const BlockModel& block) const {
  return block.kind == BlockModel::Kind::kPlain && block.pool == pools_[0];
}

void Runner::TakeFromGraphs(const BlockModel& block, StreamModel& stream) {
  const StreamModel* taker = block.kind == BlockModel::Kind::kStreamless ? nullptr : &stream;
  if (block.pool->for_graphs) TakeScratch(block, taker);
  ForgetFlushedWorkspaces();
  for (const Workspace& freed : model_.workspaces) {
    if (!block.extent.SharesBytes(freed.extent)) continue;
    UNFRAG_EXPECT(verdict_, freed.heir == taker || !freed.graph->exists,
                  "a block that a graph reads went to another stream");
    if (freed.heir != taker || stream.captured) continue;
    ++tally_.workspace_reuses;
    device_.Wait(stream.handle, freed.graph->last_launch);
    freed.graph->launchable = false;
  }
}

void Runner::TakeScratch(const BlockModel& block, const StreamModel* taker) {
  PoolModel& pool = *block.pool;
  const Extent taken = Padded(block.extent);
  const bool captured = block.kind == BlockModel::Kind::kCaptured;
  std::vector<GraphModel*> graphs;
  for (const Graph& graph : graphs_) {
    if (graph.pool == &pool) graphs.push_back(graph.model.get());
  }
  if (capture_ && capture_->graph.pool == &pool) graphs.push_back(capture_->graph.model.get());

  for (const auto& [freed, heir] : std::exchange(pool.scratch, {})) {
    if (!freed.Overlaps(taken)) {
      pool.scratch.push_back({freed, heir});
      continue;
    }
    const uint64_t freed_end = freed.address + freed.bytes;
    const uint64_t begin = std::max(freed.address, taken.address);
    const uint64_t end = std::min(freed_end, taken.address + taken.bytes);
    if (freed.address < begin)
      pool.scratch.push_back({{freed.address, begin - freed.address}, heir});
    if (end < freed_end) pool.scratch.push_back({{end, freed_end - end}, heir});

    const auto is_taken = [&](const Extent& other) { return other.Overlaps({begin, end - begin}); };
    for (GraphModel* graph : graphs) {
      if (absl::c_none_of(graph->written, is_taken)) continue;
      UNFRAG_EXPECT(verdict_, heir == taker, "a graph's scratch memory went to another stream");
      ++tally_.scratch_reuses;
      graph->launchable &= captured;  // Graphs that share a pool take turns.
    }
    if (!captured && taker != nullptr && heir == taker)
      device_.Wait(taker->handle, pool.last_replay);
  }
  if (captured) capture_->graph.model->written.push_back(taken);
}

void Runner::LeaveToGraphs(const BlockModel& block, StreamUse heir) {
  if (block.pool->for_graphs) {
    // A free that names no stream, or finds the pool asleep, leaves the block to its own.
    const StreamModel* stream = heir.stream;
    if (stream == nullptr || block.pool->asleep)
      stream = block.kind == BlockModel::Kind::kStreamless ? nullptr : block.owner.stream;
    block.pool->scratch.push_back({Padded(block.extent), stream});
  }
  if (heir == block.owner) {
    for (const auto& graph : block.graphs) {
      model_.workspaces.push_back(
          {block.extent, heir.stream, graph, allocator_->GetStats().host_waits});
    }
    return;
  }
  // A program that passes memory on by itself is done with the graphs over it.
  for (const auto& graph : block.graphs) graph->launchable = false;
  std::erase_if(model_.workspaces,
                [&](const Workspace& freed) { return freed.extent.SharesBytes(block.extent); });
}

void Runner::ForgetFlushedWorkspaces() {
  if (model_.workspaces.empty()) return;
  const uint64_t host_waits = allocator_->GetStats().host_waits;
  std::erase_if(model_.workspaces, [&](const Workspace& freed) {
    const bool flushed = freed.host_waits != host_waits;
    freed.graph->launchable &= !flushed;
    return flushed;
  });
}

}  // namespace unfrag::model
