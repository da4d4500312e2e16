#include "lib/sim/work/captures.h"

#include <algorithm>

namespace unfrag::sim {
namespace {

constexpr CUresult kUnsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
constexpr CUresult kInvalidated = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

bool UsesDevice(const Capture& capture, int device, bool blocking_only) {
  return std::any_of(capture.lanes.begin(), capture.lanes.end(), [&](const Capture::Lane& lane) {
    return lane.stream != nullptr && lane.stream->device == device &&
           (!blocking_only || lane.stream->kind == Stream::Kind::kBlocking);
  });
}

void Join(Capture& capture, Stream& stream) {
  stream.capture = &capture;
  stream.lane = capture.lanes.size();
  capture.lanes.push_back({{Capture::Progress(stream.lane + 1)}, &stream});
  capture.graph->lanes = capture.lanes.size();
}

bool AllLanesJoined(const Capture& capture) {
  const Capture::Progress& origin = capture.lanes.front().progress;
  for (size_t lane = 1; lane < capture.lanes.size(); ++lane) {
    const size_t joined = lane < origin.size() ? origin[lane] : 0;
    if (capture.lanes[lane].progress[lane] > joined) return false;
  }
  return true;
}

}  // namespace

template <typename Predicate>
CUresult Captures::Forbid(Predicate applies_to, int rule, const char* text, CUresult code) {
  bool broken = false;
  for (Capture& capture : running_) {
    if (applies_to(capture)) broken = capture.invalidated = true;
  }
  return broken ? ledger_.Breach(rule, text, code) : CUDA_SUCCESS;
}

CUresult Captures::Begin(Stream& stream, CUstreamCaptureMode mode) {
  if (mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
  if (stream.kind == Stream::Kind::kLegacy) {
    return ledger_.Breach(55, "the legacy stream cannot be captured", kUnsupported);
  }
  if (stream.capture != nullptr) return CUDA_ERROR_ILLEGAL_STATE;
  const auto handle = NewHandle<CUgraph>();
  running_.push_back({UniqueNumbers(), mode, ThisThread().id, handle,
                      &graphs_.graphs.Add(handle, {.capturing = true})});
  Join(running_.back(), stream);
  return CUDA_SUCCESS;
}

CUresult Captures::End(Stream& stream, CUgraph& graph) {
  graph = nullptr;
  if (stream.capture == nullptr) return CUDA_ERROR_ILLEGAL_STATE;
  Capture& capture = *stream.capture;
  if (stream.lane != 0) {
    capture.invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
  }
  CUresult result = CUDA_SUCCESS;
  if (capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture.thread != ThisThread().id) {
    result = CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
  } else if (capture.invalidated) {
    result = kInvalidated;
  } else if (!AllLanesJoined(capture)) {
    result = ledger_.Breach(54, "a stream that was drawn into the capture has not rejoined it",
                            CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  } else {
    capture.graph->capturing = false;
    graph = std::exchange(capture.graph_handle, nullptr);
  }
  Remove(capture);
  return result;
}

void Captures::Remove(Capture& capture) {
  for (const Capture::Lane& lane : capture.lanes) {
    if (lane.stream != nullptr) lane.stream->capture = nullptr;
  }
  graphs_.graphs.Remove(capture.graph_handle);
  running_.remove_if([&](const Capture& other) { return &other == &capture; });
}

void Captures::Leave(Stream& stream) {
  if (stream.capture == nullptr) return;
  if (stream.lane == 0) return Remove(*stream.capture);
  stream.capture->lanes[stream.lane].stream = nullptr;
}

void Captures::AbandonAll(int device) {
  for (auto it = running_.begin(); it != running_.end();) {
    Capture& capture = *it++;
    if (UsesDevice(capture, device, false)) Remove(capture);
  }
}

CUresult Captures::Add(Stream& stream, Graph::Action action) {
  Capture& capture = *stream.capture;
  if (capture.invalidated) return kInvalidated;
  capture.graph->steps.push_back({stream.lane, std::move(action)});
  if (!capture.graph->steps.back().IsNode()) return CUDA_SUCCESS;
  Capture::Lane& lane = capture.lanes[stream.lane];
  ++lane.progress[stream.lane];
  const auto node = NewHandle<CUgraphNode>();
  capture.nodes[node] = std::exchange(lane.dependencies, {node});
  return CUDA_SUCCESS;
}

CUresult Captures::Record(Stream& stream, Event& event) {
  UNFRAG_SIM_TRY(Add(stream, Graph::SetMark{}));
  Capture& capture = *stream.capture;
  event.capture_id = capture.id;
  event.mark = capture.marks.size();
  const Capture::Place& place = capture.lanes[stream.lane];
  capture.marks.push_back(place);
  return CUDA_SUCCESS;
}

CUresult Captures::Wait(Stream& stream, const Event& event) {
  const auto either = [&](const Capture& capture) {
    return &capture == stream.capture || capture.id == event.capture_id;
  };
  if (event.capture_id == 0) {
    return Forbid(either, 54, "a capturing stream waits on an event from outside the capture",
                  CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  }
  const auto source = std::find_if(running_.begin(), running_.end(), [&](const Capture& capture) {
    return capture.id == event.capture_id;
  });
  if (source == running_.end()) {
    if (stream.capture != nullptr) stream.capture->invalidated = true;
    return CheckNotCaptured(event);
  }
  if (stream.kind == Stream::Kind::kLegacy) {
    return Forbid(either, 55, "the legacy stream cannot join a capture",
                  CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  if (stream.capture == nullptr) Join(*source, stream);
  if (stream.capture != &*source) {
    return Forbid(either, 54, "a capturing stream waits on an event of another capture",
                  CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  const auto& [mark, awaited] = source->marks[event.mark];
  Capture::Place& place = source->lanes[stream.lane];
  auto& [progress, dependencies] = place;
  for (CUgraphNode node : awaited) {
    if (std::count(dependencies.begin(), dependencies.end(), node) == 0)
      dependencies.push_back(node);
  }
  progress.resize(std::max(progress.size(), mark.size()));
  for (size_t lane = 0; lane < mark.size(); ++lane) {
    progress[lane] = std::max(progress[lane], mark[lane]);
  }
  return Add(stream, Graph::AwaitMark{event.mark});
}

bool Captures::BlocksLegacy(const Stream& stream) const {
  return stream.kind == Stream::Kind::kLegacy &&
         std::any_of(running_.begin(), running_.end(), [&](const Capture& capture) {
           return UsesDevice(capture, stream.device, true);
         });
}

const Capture::Nodes* Captures::DependenciesOf(CUgraphNode node) const {
  for (const Capture& capture : running_) {
    if (const auto found = capture.nodes.find(node); found != capture.nodes.end())
      return &found->second;
  }
  return nullptr;
}

CUresult Captures::CheckUnsafeCall() {
  if (running_.empty()) return CUDA_SUCCESS;
  const ThreadState& thread = ThisThread();
  if (thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  const auto bars_this_thread = [&](const Capture& capture) {
    if (capture.thread == thread.id) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  };
  return Forbid(bars_this_thread, 51, "this thread's capture mode bars the call during a capture",
                kUnsupported);
}

CUresult Captures::CheckUsable(const Stream& stream) {
  if (stream.kind != Stream::Kind::kLegacy) return CUDA_SUCCESS;
  return Forbid([&](const Capture& capture) { return UsesDevice(capture, stream.device, true); },
                55, "the legacy stream is used while a blocking stream captures",
                CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

CUresult Captures::CheckNotCapturing(const Stream& stream, int rule) {
  UNFRAG_SIM_TRY(CheckUsable(stream));
  return Forbid([&](const Capture& capture) { return &capture == stream.capture; }, rule,
                "the stream is capturing", kUnsupported);
}

CUresult Captures::CheckNotCaptured(const Event& event) {
  if (event.capture_id == 0) return CUDA_SUCCESS;
  for (Capture& capture : running_) capture.invalidated |= capture.id == event.capture_id;
  return ledger_.Breach(53, "the event was last recorded in a capture", CUDA_ERROR_CAPTURED_EVENT);
}

CUresult Captures::CheckNoneOn(int device) {
  return Forbid([&](const Capture& capture) { return UsesDevice(capture, device, false); }, 53,
                "a stream of the context is capturing", kUnsupported);
}

}  // namespace unfrag::sim
