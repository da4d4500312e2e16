#include "lib/core/allocator/captures.h"

#include "absl/algorithm/container.h"
#include "lib/core/base/status.h"

namespace unfrag::internal {

bool Captures::On(StreamId stream) const {
  return absl::c_any_of(captures_, [&](const Capture& capture) { return capture.id == stream; });
}

absl::StatusOr<StreamId> Captures::Check(Stream stream, PoolId pool_id) const {
  UNFRAG_ASSIGN(const PoolRules pool, parts_.heap.FindGeneralPool(pool_id));
  if (pool_id == PoolId::kDefault) {
    return absl::InvalidArgumentError(
        "a graph needs a pool from CreatePool: the default pool cannot be pinned");
  }
  const StreamId id = parts_.heap.AttachedId(stream);
  if (id == StreamId::kNone)
    return absl::FailedPreconditionError("attach the stream before announcing its capture");
  UNFRAG_TRY(pool.CheckAwake());
  if (On(id)) return absl::FailedPreconditionError("the stream's capture was announced already");
  return id;
}

void Captures::Begin(Stream stream, StreamId id, PoolId pool) {
  parts_.streams.SetCapturing(true);
  captures_.push_back({stream, id, pool});
  parts_.heap.Divert(+1);
  parts_.heap.ChangePool(pool, [](PoolRules& rules) { ++rules.captures; });
}

absl::Status Captures::End(Stream stream) {
  const auto capture =
      absl::c_find_if(captures_, [&](const Capture& other) { return other.stream == stream; });
  if (capture == captures_.end())
    return absl::FailedPreconditionError("no capture was announced on this stream");
  parts_.heap.ChangePool(capture->pool, [](PoolRules& rules) { --rules.captures; });
  parts_.heap.Divert(-1);
  captures_.erase(capture);
  parts_.streams.SetCapturing(any());
  if (!any()) {
    tied_.clear();
    older_blocks_.clear();
  }
  return absl::OkStatus();
}

absl::StatusOr<PoolId> Captures::Route(Stream stream, PoolId wanted) {
  UNFRAG_ASSIGN(const CaptureInfo info, Ask(stream));
  if (info.state == CaptureInfo::State::kInvalidated)
    return absl::FailedPreconditionError("the stream's capture has been invalidated: end it first");
  if (info.state != CaptureInfo::State::kActive) return wanted;
  UNFRAG_ASSIGN(PoolId pool, AnnouncedPool(info.id));
  if (wanted != PoolId::kDefault) {
    UNFRAG_TRY(parts_.heap.FindGeneralPool(wanted).status());
    pool = wanted;
  }
  if (!tied_.contains({info.id, pool})) {
    UNFRAG_TRY(parts_.driver.TieToGraph(info.graph, parts_.heap.GraphToken(pool)));
    NoteOlderBlocks(pool);
    tied_.emplace(info.id, pool);
  }
  return pool;
}

bool Captures::PredatesCapture(PoolId pool, Range range) const {
  bool noted = false;
  for (const auto& [id, blocks] : older_blocks_) {
    if (id == pool && blocks.Touches(range)) return true;
    noted |= id == pool;
  }
  return !noted;
}

void Captures::NoteOlderBlocks(PoolId pool) {
  BackingRanges blocks;
  for (const RegionRecord& region : parts_.heap.Regions(pool)) {
    for (const SpanRecord& span : region.spans) {
      if (span.state == Span::State::kLive || !span.pending.UsableBy(span.pending.owner))
        blocks.ranges.push_back(span.range);
    }
  }
  absl::c_sort(blocks.ranges, [](Range a, Range b) { return a.begin < b.begin; });
  older_blocks_.emplace_back(pool, std::move(blocks));
}

absl::Status Captures::Refuse(Stream stream, const char* action) const {
  if (!any()) return absl::OkStatus();
  UNFRAG_ASSIGN(const CaptureInfo info, Ask(stream));
  if (info.state == CaptureInfo::State::kNone) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot ", action, " on this stream during a graph capture"));
}

absl::StatusOr<CaptureInfo> Captures::Ask(Stream stream) const {
  return parts_.driver.GetCapture(parts_.driver.Local(stream));
}

// `capture` is the driver's id.
absl::StatusOr<PoolId> Captures::AnnouncedPool(uint64_t capture) const {
  for (const Capture& announced : captures_) {
    UNFRAG_ASSIGN(const CaptureInfo info, Ask(announced.stream));
    if (info.state == CaptureInfo::State::kActive && info.id == capture) return announced.pool;
  }
  return absl::FailedPreconditionError(
      "the stream is capturing a graph that was not announced: call BeginCapture first");
}

}  // namespace unfrag::internal
