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
  const StreamId id = parts_.heap.OwnId(stream);
  if (id == StreamId::kNone)
    return absl::FailedPreconditionError("attach the stream before announcing its capture");
  UNFRAG_TRY(pool.CheckAwake());
  if (On(id)) return absl::FailedPreconditionError("the stream's capture was announced already");
  return id;
}

void Captures::Begin(Stream stream, StreamId id, PoolId pool) {
  if (KeptMemory().owners.empty() && untied_release_ == 0) Flush(parts_.streams.now() - 1);
  parts_.streams.SetCapturing(true, id);
  captures_.push_back({stream, id, pool});
  parts_.heap.Divert(Diversion::kCapture, true);
  parts_.heap.ChangePool(pool, [](PoolRules& rules) { ++rules.captures; });
}

absl::Status Captures::End(Stream stream) {
  const auto capture =
      absl::c_find_if(captures_, [&](const Capture& other) { return other.stream == stream; });
  if (capture == captures_.end())
    return absl::FailedPreconditionError("no capture was announced on this stream");
  parts_.heap.ChangePool(capture->pool, [](PoolRules& rules) { --rules.captures; });
  graph_pools_[capture->pool] |= !capture->allocated;
  kept_.owners = parts_.heap.activity().owners;
  kept_.captured = parts_.streams.now();
  parts_.heap.Divert(Diversion::kCapture, captures_.size() > 1);
  parts_.streams.SetCapturing(captures_.size() > 1, capture->id);
  captures_.erase(capture);
  if (!any()) tied_.clear();
  return absl::OkStatus();
}

absl::StatusOr<PoolId> Captures::Route(Stream stream, PoolId wanted) {
  UNFRAG_ASSIGN(const CaptureInfo info, Ask(stream));
  if (info.state == CaptureInfo::State::kInvalidated)
    return absl::FailedPreconditionError("the stream's capture has been invalidated: end it first");
  if (info.state != CaptureInfo::State::kActive) return wanted;
  UNFRAG_ASSIGN(Capture* const capture, FindAnnounced(info.id));
  if (capture == nullptr) {
    UNFRAG_TRY(parts_.streams.AdmitUnannouncedCapture());
    return wanted;
  }
  PoolId pool = capture->pool;
  if (wanted != PoolId::kDefault) {
    UNFRAG_TRY(parts_.heap.FindGeneralPool(wanted).status());
    pool = wanted;
  }
  if (!tied_.contains({pool, info.id})) {
    UNFRAG_TRY(parts_.driver.TieToGraph(info.graph, parts_.heap.GraphToken(pool)));
    tied_[{pool, info.id}] = BlocksInUse(pool);
    graph_pools_.try_emplace(pool);
    capture->allocated = true;
  }
  return pool;
}

bool Captures::PredatesCapture(PoolId pool, Range range) const {
  bool noted = false;
  for (const auto& [tie, blocks] : tied_) {
    if (tie.first != pool) continue;
    const auto next =
        absl::c_partition_point(blocks, [&](Range block) { return block.end <= range.begin; });
    if (next != blocks.end() && next->begin < range.end) return true;
    noted = true;
  }
  return !noted;
}

std::vector<Range> Captures::BlocksInUse(PoolId pool) const {
  std::vector<Range> blocks;
  for (const SpanRecord& span : parts_.heap.Spans(pool)) {
    if (span.live() || !span.pending.UsableBy(span.pending.owner)) blocks.push_back(span.range);
  }
  absl::c_sort(blocks, [](Range a, Range b) { return a.begin < b.begin; });
  return blocks;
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
absl::StatusOr<Captures::Capture*> Captures::FindAnnounced(uint64_t capture) {
  for (Capture& announced : captures_) {
    UNFRAG_ASSIGN(const CaptureInfo info, Ask(announced.stream));
    if (info.state == CaptureInfo::State::kActive && info.id == capture) return &announced;
  }
  return nullptr;
}

Kept Captures::KeptMemory() {
  if (parts_.streams.any_foreign()) return {StreamSet::All(), kept_.since, kEndOfTime};
  if (any()) return {parts_.heap.activity().owners, kept_.since, kEndOfTime};
  return AnyGraphLives() ? kept_ : Kept();
}

Kept Captures::KeptMemory(const Progress& done) {
  if (done.passed_by_all() >= untied_release_) untied_release_ = 0;
  const Kept kept = KeptMemory();
  return kept.owners.empty() && untied_release_ != 0 ? kept_ : kept;
}

void Captures::NoteRelease(PoolId pool) {
  const auto entry = graph_pools_.find(pool);
  if (entry != graph_pools_.end() && entry->second) untied_release_ = parts_.streams.now();
}

bool Captures::AnyGraphLives() {
  for (auto entry = graph_pools_.begin(); entry != graph_pools_.end();
       entry = graph_pools_.erase(entry)) {
    const auto [id, untied] = *entry;
    const std::optional<PoolRules> pool = parts_.heap.FindPool(id);
    if (pool && (pool->has_graphs() || (untied && !pool->released))) return true;
  }
  return any();
}

std::vector<PoolId> Captures::DepartingPools() const {
  std::vector<PoolId> departing;
  for (const auto& [id, untied] : graph_pools_) {
    const std::optional<PoolRules> pool = parts_.heap.FindPool(id);
    if (pool && pool->released && pool->has_graphs()) departing.push_back(id);
  }
  return departing;
}

}  // namespace unfrag::internal
