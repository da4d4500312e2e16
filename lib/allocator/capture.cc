#include "lib/allocator/capture.h"

#include <algorithm>

#include "lib/allocator/upkeep.h"
#include "lib/base/status.h"

namespace unfrag::internal {
namespace {

absl::StatusOr<CaptureInfo> CaptureOn(const Engine& engine, Stream stream) {
  return engine.driver->GetCapture(engine.driver->Local(stream));
}

// The pool of the announced capture that has the driver's `id`.
absl::StatusOr<Pool*> AnnouncedPool(Engine& engine, uint64_t id)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow) {
  for (const Capture& capture : engine.captures) {
    UNFRAG_ASSIGN(const CaptureInfo info, CaptureOn(engine, capture.stream));
    if (info.state == CaptureInfo::State::kActive && info.id == id) return capture.pool;
  }
  return absl::FailedPreconditionError(
      "the stream is capturing a graph that was not announced: call BeginCapture first");
}

}  // namespace

absl::Status AnnounceCapture(Engine& engine, Stream stream, PoolId pool_id) {
  Capture capture = {.stream = stream};
  {
    const Guard hot(engine.hot);
    capture.id = engine.books.AttachedId(stream);
    UNFRAG_ASSIGN(capture.pool, engine.books.FindGeneralPool(pool_id));
  }
  if (pool_id == PoolId::kDefault)
    return absl::InvalidArgumentError(
        "a graph needs a pool from CreatePool: the default pool cannot be pinned");
  if (capture.id == StreamId::kNone)
    return absl::FailedPreconditionError("attach the stream before announcing its capture");
  UNFRAG_TRY(capture.pool->CheckAwake());
  for (const Capture& other : engine.captures) {
    if (other.id == capture.id)
      return absl::FailedPreconditionError("the stream's capture was announced already");
  }
  // The last fences before the capture. They let it use what has been freed so far.
  UNFRAG_TRY(CatchUp(engine, capture.id, Settling::kByRule).status());
  engine.streams.SetCapturing(true);
  engine.captures.push_back(capture);
  const Guard hot(engine.hot);
  engine.books.capturing = true;
  if (capture.pool->captures++ == 0) capture.pool->tied_captures.clear();
  return absl::OkStatus();
}

absl::Status AnnounceCaptureEnd(Engine& engine, Stream stream) {
  const auto capture =
      std::find_if(engine.captures.begin(), engine.captures.end(),
                   [&](const Capture& announced) { return announced.stream == stream; });
  if (capture == engine.captures.end())
    return absl::FailedPreconditionError("no capture was announced on this stream");
  Pool* pool = capture->pool;
  engine.captures.erase(capture);
  engine.streams.SetCapturing(!engine.captures.empty());
  {
    const Guard hot(engine.hot);
    engine.books.capturing = !engine.captures.empty();
    --pool->captures;
  }
  // An import that ended during the capture still holds its exporter's memory. Trim tries again.
  if (engine.captures.empty() && !engine.after_device_wait.empty()) {
    WaitForDevice(engine).IgnoreError();
  }
  return absl::OkStatus();
}

absl::StatusOr<PoolId> RouteCapture(Engine& engine, Stream stream, PoolId wanted) {
  UNFRAG_ASSIGN(const CaptureInfo info, CaptureOn(engine, stream));
  if (info.state == CaptureInfo::State::kInvalidated)
    return absl::FailedPreconditionError("the stream's capture has been invalidated: end it first");
  if (info.state != CaptureInfo::State::kActive) return wanted;
  UNFRAG_ASSIGN(Pool * pool, AnnouncedPool(engine, info.id));
  if (wanted != PoolId::kDefault) {
    const Guard hot(engine.hot);
    UNFRAG_ASSIGN(pool, engine.books.FindGeneralPool(wanted));
  }
  if (!pool->tied_captures.contains(info.id)) {
    UNFRAG_TRY(engine.driver->TieToGraph(info.graph, pool->graph_token));
    pool->tied_captures.insert(info.id);
  }
  return pool->id;
}

absl::Status RefuseCapture(const Engine& engine, Stream stream, const char* action) {
  if (engine.captures.empty()) return absl::OkStatus();
  UNFRAG_ASSIGN(const CaptureInfo info, CaptureOn(engine, stream));
  if (info.state == CaptureInfo::State::kNone) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot ", action, " on this stream during a graph capture"));
}

}  // namespace unfrag::internal
