#include "lib/sim/work/dispatcher.h"

#include <utility>

namespace unfrag::sim {
namespace {

void RecordOn(Timeline& timeline, Event& event) {
  event.snapshot = timeline.Snap();
  event.fresh = true;
  event.capture_id = 0;
}

}  // namespace

void Dispatcher::Queue(Timeline& timeline, Operation operation) {
  if (operation.held) return scheduler_.QueueHeld(timeline);
  if (operation.on_host) return scheduler_.QueueHostFunction(timeline, std::move(operation.effect));
  scheduler_.Queue(timeline, std::move(operation.effect));
  for (const Touch& touch : operation.touches) pages_.Record(touch, timeline.Last());
}

CUresult Dispatcher::Submit(Stream& stream, Operation operation) {
  UNFRAG_SIM_TRY(captures_.CheckUsable(stream));
  if (stream.capture != nullptr) return Captures::Add(stream, std::move(operation));
  streams_.InOrder(stream, [&](Timeline& timeline) { Queue(timeline, std::move(operation)); });
  return CUDA_SUCCESS;
}

CUresult Dispatcher::Record(Stream& stream, CUevent handle, bool external) {
  Event* event = nullptr;
  UNFRAG_SIM_TRY(streams_.FindEvent(handle, event));
  if (event->device != stream.device) {
    return ledger_.Breach(46, "the event and the stream belong to different contexts",
                          CUDA_ERROR_INVALID_HANDLE);
  }
  UNFRAG_SIM_TRY(captures_.CheckUsable(stream));
  if (stream.capture != nullptr) {
    return external ? Captures::Add(stream, Graph::RecordExternal{handle})
                    : Captures::Record(stream, *event);
  }
  if (external) return CUDA_ERROR_ILLEGAL_STATE;
  streams_.InOrder(stream, [&](Timeline& timeline) { RecordOn(timeline, *event); });
  return CUDA_SUCCESS;
}

CUresult Dispatcher::RecordOnDevice(int device, CUevent handle) {
  Event* event = nullptr;
  UNFRAG_SIM_TRY(streams_.FindEvent(handle, event));
  if (event->device != device) {
    return ledger_.Breach(46, "the event belongs to another context", CUDA_ERROR_INVALID_HANDLE);
  }
  UNFRAG_SIM_TRY(captures_.CheckNoneOn(device));
  if (joins_[device] == nullptr) joins_[device] = &scheduler_.Open(device, /*stream_id=*/0);
  scheduler_.QueueJoin(*joins_[device]);
  RecordOn(*joins_[device], *event);
  return CUDA_SUCCESS;
}

CUresult Dispatcher::Wait(Stream& stream, CUevent handle, bool external) {
  Event* event = nullptr;
  UNFRAG_SIM_TRY(streams_.FindEvent(handle, event));
  UNFRAG_SIM_TRY(captures_.CheckUsable(stream));
  if (external) {
    if (stream.capture == nullptr) return CUDA_ERROR_ILLEGAL_STATE;
    return Captures::Add(stream, Graph::AwaitExternal{handle});
  }
  if (stream.capture != nullptr || event->capture_id != 0) return captures_.Wait(stream, *event);
  streams_.InOrder(stream,
                   [&](Timeline& timeline) { scheduler_.QueueWait(timeline, event->snapshot); });
  return CUDA_SUCCESS;
}

void Dispatcher::Await(const Stream& stream) {
  for (Snapshot& snapshot : streams_.Outstanding(stream)) scheduler_.Await(std::move(snapshot));
}

CUresult Dispatcher::CheckAddresses(const Graph& graph) {
  for (const Graph::Step& step : graph.steps) {
    const auto* operation = std::get_if<Operation>(&step.action);
    if (operation == nullptr) continue;
    for (const Touch& touch : operation->touches) UNFRAG_SIM_TRY(pages_.CheckKernel(touch));
  }
  return CUDA_SUCCESS;
}

void Dispatcher::Replay(const Graph::Action& action, Timeline& lane, std::vector<Snapshot>& marks) {
  Event* event = nullptr;
  if (const auto* operation = std::get_if<Operation>(&action)) {
    Queue(lane, *operation);
  } else if (const auto* await = std::get_if<Graph::AwaitMark>(&action)) {
    scheduler_.QueueWait(lane, marks[await->mark]);
  } else if (const auto* record = std::get_if<Graph::RecordExternal>(&action)) {
    if (streams_.FindEvent(record->event, event) == CUDA_SUCCESS) RecordOn(lane, *event);
  } else if (const auto* external = std::get_if<Graph::AwaitExternal>(&action)) {
    if (streams_.FindEvent(external->event, event) == CUDA_SUCCESS) {
      scheduler_.QueueWait(lane, event->snapshot);
    }
  } else {
    marks.push_back(lane.Snap());
  }
}

CUresult Dispatcher::Launch(Stream& stream, Executable& executable) {
  const Graph& graph = *executable.graph;
  UNFRAG_SIM_TRY(captures_.CheckNotCapturing(stream, 53));
  UNFRAG_SIM_TRY(CheckAddresses(graph));
  std::vector<Timeline*>& side_lanes = executable.side_lanes;
  while (side_lanes.size() + 1 < graph.lanes) {
    side_lanes.push_back(&scheduler_.Open(stream.device, stream.id));
  }
  streams_.InOrder(stream, [&](Timeline& timeline) {
    // Launches of one executable never overlap, whatever their streams.
    scheduler_.QueueWait(timeline, executable.last_launch);
    std::vector<Snapshot> marks;
    for (const Graph::Step& step : graph.steps) {
      Replay(step.action, step.lane == 0 ? timeline : *side_lanes[step.lane - 1], marks);
    }
    // A pending launch keeps the graph's user objects alive.
    scheduler_.Queue(timeline, [keep = executable.graph] {});
    executable.last_launch = timeline.Snap();
  });
  return CUDA_SUCCESS;
}

}  // namespace unfrag::sim
