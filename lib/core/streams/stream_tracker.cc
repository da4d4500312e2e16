#include "lib/core/streams/stream_tracker.h"

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "lib/core/base/status.h"
#include "lib/core/streams/ancestors.h"

namespace unfrag::internal {
namespace {

// The legacy stream needs no id from the driver, which would refuse during a capture.
constexpr uint64_t kLegacyUniqueId = ~uint64_t{0};

absl::StatusOr<bool> IsCapturing(const Driver& driver, StreamRef stream) {
  UNFRAG_ASSIGN(const CaptureInfo capture, driver.GetCapture(stream));
  return capture.state != CaptureInfo::State::kNone;
}

}  // namespace

void StreamHold::Dropper::operator()(StreamTracker* tracker) const { tracker->Drop(id); }

StreamTracker::~StreamTracker() {
  for (auto& [id, stream] : streams_) stream.fences.DestroyEvents(driver_).IgnoreError();
}

Stream StreamTracker::HandleOf(StreamId id) const {
  const Guard guard(handles_lock_);
  const auto found = handles_.find(id);
  return found == handles_.end() ? nullptr : found->second;
}

size_t StreamTracker::count() const {
  const Guard guard(handles_lock_);
  return handles_.size();
}

absl::StatusOr<StreamId> StreamTracker::Attach(Stream stream) {
  if (stream == CU_STREAM_PER_THREAD) {
    return absl::InvalidArgumentError(
        "the per-thread stream cannot be attached: it is another stream on each thread");
  }
  const Guard guard(mutex_);
  UNFRAG_ASSIGN(const StreamId id, Identify(stream));
  Tracked& tracked = streams_[id];
  tracked.mode = Tracked::Mode::kAttached;
  tracked.unfenced_from = std::min(tracked.unfenced_from, now());
  return id;
}

absl::StatusOr<bool> StreamTracker::Detach(StreamId id) {
  const Guard guard(mutex_);
  Tracked& stream = streams_[id];
  UNFRAG_ASSIGN(const bool capturing, IsCapturing(driver_, stream.ref));
  if (capturing) return absl::FailedPreconditionError("cannot detach a stream during its capture");
  UNFRAG_TRY(FenceLazily(stream, now_++));
  stream.unfenced_from = kEndOfTime;
  stream.mode = Tracked::Mode::kDetached;
  if (stream.captured) return true;
  if (stream.unique_id) by_unique_id_.erase(*std::exchange(stream.unique_id, std::nullopt));
  last_with_handle_.erase(stream.ref.handle);
  return false;
}

void StreamTracker::ExpectUnseenWork() {
  const Guard guard(mutex_);
  if (undeclared_uses_) AddUnseen();
  unseen_work_ = true;
}

StreamId StreamTracker::AttachForeign(Stream stream) {
  const Guard guard(mutex_);
  AddUnseen();
  any_foreign_ = true;
  StreamId& id = foreign_[Canonical(stream)];
  if (id == StreamId::kNone) id = Add(stream, {}, Tracked::Mode::kForeign);
  return id;
}

StreamId StreamTracker::ForeignId(Stream stream) const {
  const Guard guard(mutex_);
  const auto found = foreign_.find(Canonical(stream));
  return found == foreign_.end() ? StreamId::kNone : found->second;
}

absl::Status StreamTracker::AdmitUnannouncedCapture() {
  if (!unseen_work_) {
    return absl::FailedPreconditionError(
        "the stream is capturing a graph that was not announced: call BeginCapture first");
  }
  const Guard guard(mutex_);
  return AdmitRawCapture();
}

absl::StatusOr<StreamHold> StreamTracker::Hold(Stream stream) {
  const Guard guard(mutex_);
  UNFRAG_ASSIGN(const StreamId id, Identify(stream));
  Tracked& tracked = streams_[id];
  if (tracked.capturing) UNFRAG_TRY(AdmitRawCapture());
  ++tracked.holds;
  return StreamHold(id, tracked.capturing, this);
}

void StreamTracker::Drop(StreamId id) {
  const Guard guard(mutex_);
  --streams_[id].holds;
}

absl::StatusOr<Tick> StreamTracker::Stamp(absl::Span<const StreamId> held, StreamId owner) {
  if (held.empty()) return now();
  const Guard guard(mutex_);
  const Tick tick = now_++;
  for (const StreamId id : held) {
    Tracked& stream = streams_[id];
    stream.last_free = tick;
    if (stream.mode != Tracked::Mode::kRaw) continue;
    UNFRAG_TRY(FenceRaw(stream, tick));
    stream.fence_after_capture |=
        capture_announced_ && id != owner && stream.unfenced_from != kEndOfTime;
  }
  return tick;
}

Pending StreamTracker::LegacyWork() {
  const Guard guard(mutex_);
  const StreamId id = *Identify(nullptr);
  Tick& unfenced_from = streams_[id].unfenced_from;
  unfenced_from = std::min(unfenced_from, now());
  return {.tick = now(), .streams = StreamSet(id)};
}

void StreamTracker::SetCapturing(bool capturing, StreamId stream) {
  const Guard guard(mutex_);
  streams_[stream].captured = true;
  capture_announced_ = capturing;
}

absl::Status StreamTracker::FenceAttached(StreamSet streams) {
  const Guard guard(mutex_);
  if (capture_announced_) return absl::OkStatus();
  const Tick tick = now_++;
  for (auto& [id, stream] : streams_) {
    if (stream.mode != Tracked::Mode::kAttached || !streams.MayContain(id)) continue;
    UNFRAG_ASSIGN(const bool capturing, IsCapturing(driver_, stream.ref));
    if (capturing) continue;
    UNFRAG_TRY(stream.fences.Record(driver_, stream.ref, stream.unfenced_from, tick));
    stream.unfenced_from = tick + 1;
  }
  return absl::OkStatus();
}

absl::StatusOr<StreamProgress> StreamTracker::Poll(StreamId viewer, bool whole_device) {
  const Guard guard(mutex_);
  const Tick tick = now_++;
  capture_seen_ = false;
  for (auto& [id, stream] : streams_) {
    capture_seen_ |= id == viewer && stream.capturing && stream.mode != Tracked::Mode::kAttached &&
                     !capture_announced_;
    if (!capture_announced_ && FencesLazily(stream, viewer)) UNFRAG_TRY(FenceLazily(stream, tick));
    UNFRAG_TRY(stream.fences.Poll(driver_));
  }
  // A framework's own allocator would serve that capture, and its graph is one that nobody knows.
  if (capture_seen_ && unseen_work_) UNFRAG_TRY(AdmitRawCapture());
  if (whole_device && unseen_ != StreamId::kNone && !any_foreign_ && !capture_announced_ &&
      driver_.CanRecordOnDevice()) {
    Tracked& unseen = streams_[unseen_];
    UNFRAG_TRY(unseen.fences.Record(driver_, unseen.ref, unseen.unfenced_from, tick));
    unseen.unfenced_from = tick + 1;
    UNFRAG_TRY(unseen.fences.Poll(driver_));
  }
  ForgetFinished();
  return LookLocked(viewer);
}

StreamProgress StreamTracker::Look(StreamId viewer) const {
  const Guard guard(mutex_);
  return LookLocked(viewer);
}

absl::StatusOr<Progress> StreamTracker::JoinedInCapture(StreamId viewer, StreamSet among) {
  const Guard guard(mutex_);
  const auto ours = streams_.find(viewer);
  if (ours == streams_.end() || ours->second.mode != Tracked::Mode::kAttached) return Progress();
  Progress joined(now_++);
  UNFRAG_ASSIGN(const CaptureInfo capture, driver_.GetCapture(ours->second.ref));
  if (capture.state != CaptureInfo::State::kActive) return Progress();
  UNFRAG_ASSIGN(const auto last, driver_.CaptureDependencies(ours->second.ref));
  Ancestors ancestors(driver_, last.value_or(Driver::Nodes()));
  const auto has_joined = [&](const Tracked& stream) -> absl::StatusOr<bool> {
    if (stream.mode != Tracked::Mode::kAttached) return false;
    UNFRAG_ASSIGN(const CaptureInfo theirs, driver_.GetCapture(stream.ref));
    if (theirs.state != capture.state || theirs.id != capture.id) return false;
    UNFRAG_ASSIGN(const auto nodes, driver_.CaptureDependencies(stream.ref));
    return nodes ? ancestors.ContainAll(*nodes) : false;
  };
  for (const auto& [id, stream] : streams_) {
    if (id == viewer || id == unseen_) continue;
    UNFRAG_ASSIGN(const bool behind_us, among.MayContain(id) ? has_joined(stream) : false);
    if (!behind_us) joined.HoldBack(id, stream.passed(), MayUseUndeclared(stream));
  }
  return joined;
}

absl::StatusOr<bool> StreamTracker::OrderAfter(StreamId waiter, const Pending& work) {
  const Guard guard(mutex_);
  Tracked& ours = streams_[waiter];
  bool waited = false;
  for (const auto& [id, theirs] : streams_) {
    const bool matters = (id != unseen_ && work.streams.MayContain(id)) ||
                         (work.owner != waiter && MayUseUndeclared(theirs));
    if (id == waiter || !matters || theirs.fences.first_open() > work.tick) continue;
    Tick& ordered = ours.ordered_after[id];
    if (ordered >= work.tick) continue;
    const Fence& fence = theirs.fences.Covering(work.tick);
    UNFRAG_TRY(driver_.WaitOnDevice(ours.ref, fence.event));
    ordered = std::max(work.tick, fence.last);
    waited = true;
  }
  return waited;
}

absl::StatusOr<bool> StreamTracker::WaitOnHost() {
  std::vector<std::pair<StreamId, Fence>> newest;
  {
    const Guard guard(mutex_);
    for (const auto& [id, stream] : streams_) {
      if (!stream.fences.empty()) newest.emplace_back(id, stream.fences.newest());
    }
  }
  // Unlocked: a free may record the event again meanwhile, but only later on the same stream.
  for (const auto& [id, fence] : newest) {
    UNFRAG_TRY(driver_.WaitOnHost(fence.event));
    const Guard guard(mutex_);
    streams_[id].fences.PassThrough(fence.last);
  }
  return !newest.empty();
}

absl::Status StreamTracker::WaitForDevice() {
  const Tick tick = now_++;
  UNFRAG_TRY(driver_.WaitForDevice());
  UNFRAG_TRY(WaitOnHost().status());  // For streams of other devices.
  const Guard guard(mutex_);
  for (auto& [id, stream] : streams_) {
    const bool ours =
        stream.ref.context == nullptr || stream.ref.context == driver_.Local({}).context;
    if (!ours || stream.unfenced_from > tick) continue;
    const bool open_ended =
        stream.mode == Tracked::Mode::kAttached || id == unseen_ || stream.last_free > tick;
    stream.unfenced_from = open_ended ? tick + 1 : kEndOfTime;
  }
  return absl::OkStatus();
}

absl::StatusOr<StreamId> StreamTracker::Identify(Stream stream) {
  const StreamRef local = driver_.Local(stream);
  const auto last = last_with_handle_.find(local.handle);
  StreamId id = last == last_with_handle_.end() ? StreamId::kNone : last->second;
  UNFRAG_ASSIGN(const bool capturing,
                local.handle == CU_STREAM_LEGACY ? false : IsCapturing(driver_, local));
  if (capturing) {
    // The driver will not say who it is (rule 56). Like a framework, go by its handle.
    if (id == StreamId::kNone) id = Add(stream, local);
    streams_[id].captured = true;
  } else {
    UNFRAG_ASSIGN(const uint64_t unique_id,
                  local.handle == CU_STREAM_LEGACY ? kLegacyUniqueId : driver_.UniqueId(local));
    if (const auto known = by_unique_id_.find(unique_id); known != by_unique_id_.end()) {
      id = known->second;
    } else {
      UNFRAG_ASSIGN(const StreamRef located, driver_.Locate(stream));
      if (id == StreamId::kNone || streams_[id].unique_id) id = Add(stream, located);
      streams_[id].unique_id = unique_id;
      by_unique_id_[unique_id] = id;
    }
  }
  streams_[id].capturing = capturing;
  if (streams_[id].mode == Tracked::Mode::kDetached) streams_[id].mode = Tracked::Mode::kRaw;
  return last_with_handle_[local.handle] = id;
}

StreamId StreamTracker::Add(Stream stream, StreamRef ref, Tracked::Mode mode) {
  const StreamId id{++last_id_ % kForeignBit | (mode == Tracked::Mode::kForeign ? kForeignBit : 0)};
  streams_[id].ref = ref;
  streams_[id].mode = mode;
  const Guard guard(handles_lock_);
  handles_[id] = stream;
  return id;
}

void StreamTracker::AddUnseen() {
  if (unseen_ != StreamId::kNone) return;
  unseen_ = Add(nullptr, {nullptr, driver_.Local({}).context}, Tracked::Mode::kUnseen);
  streams_[unseen_].unfenced_from = 1;
  unseen_work_ = true;
}

absl::Status StreamTracker::AdmitRawCapture() {
  if (!capture_announced_ && !unseen_work_) {
    return absl::FailedPreconditionError(
        "the stream is capturing a graph but is not attached: call AttachStream and BeginCapture "
        "before the capture, or make this call after it");
  }
  AddUnseen();
  any_foreign_ = true;
  return absl::OkStatus();
}

bool StreamTracker::FencesLazily(const Tracked& stream, StreamId viewer) const {
  if (stream.unfenced_from == kEndOfTime) return false;
  if (stream.ref.handle != CU_STREAM_LEGACY && stream.ref.handle != CU_STREAM_PER_THREAD)
    return stream.mode == Tracked::Mode::kAttached || stream.fence_after_capture;
  // An event on the legacy stream would order other libraries' blocking streams (rule 49).
  return !any_foreign_ || (viewer != StreamId::kNone && !IsForeign(viewer));
}

absl::Status StreamTracker::FenceRaw(Tracked& stream, Tick tick) {
  const bool per_thread = stream.ref.handle == CU_STREAM_PER_THREAD;
  UNFRAG_ASSIGN(const bool capturing, IsCapturing(driver_, stream.ref));
  bool reachable = !capturing;
  if (reachable && per_thread) {
    UNFRAG_ASSIGN(const uint64_t this_threads, driver_.UniqueId(stream.ref));
    reachable = this_threads == stream.unique_id;
  }
  if (reachable) {
    UNFRAG_TRY(
        stream.fences.Record(driver_, stream.ref, std::min(stream.unfenced_from, tick), tick));
    stream.unfenced_from = kEndOfTime;
  } else {
    // The legacy stream is never destroyed, so it can fence a default stream later. Any other must
    // wait for its next free, or for the whole device.
    if (!per_thread && stream.ref.handle != CU_STREAM_LEGACY) UNFRAG_TRY(AdmitRawCapture());
    stream.unfenced_from = std::min(stream.unfenced_from, tick);
  }
  return absl::OkStatus();
}

absl::Status StreamTracker::FenceLazily(Tracked& stream, Tick tick) {
  // Another thread's default stream has no handle here, but legacy work runs after it (rule 49).
  const bool by_proxy = stream.ref.handle == CU_STREAM_PER_THREAD;
  const StreamRef target = by_proxy ? driver_.Local(nullptr) : stream.ref;
  UNFRAG_ASSIGN(const bool capturing, IsCapturing(driver_, target));
  if (capturing) {
    capture_seen_ = true;
    return absl::OkStatus();
  }
  bool idle = false;
  if (!by_proxy) {
    UNFRAG_ASSIGN(idle, driver_.IsIdle(target));
  }
  if (idle) {
    stream.fences.PassThrough(tick);
  } else {
    UNFRAG_TRY(stream.fences.Record(driver_, target, stream.unfenced_from, tick));
  }
  stream.fence_after_capture = false;
  stream.unfenced_from = stream.mode == Tracked::Mode::kAttached ? tick + 1 : kEndOfTime;
  return absl::OkStatus();
}

void StreamTracker::ForgetFinished() {
  // A few raw streams are kept for their events, since they are likely to come back.
  constexpr size_t kWorthKeeping = 32;
  const bool many = streams_.size() > kWorthKeeping;
  absl::flat_hash_set<StreamId> forgotten;
  for (auto entry = streams_.begin(); entry != streams_.end();) {
    auto& [id, stream] = *entry;
    const bool finished =
        stream.holds == 0 && !stream.captured && stream.passed() == kEndOfTime - 1;
    const bool unwanted = finished && (stream.mode == Tracked::Mode::kDetached ||
                                       (stream.mode == Tracked::Mode::kRaw && many));
    if (!unwanted || !stream.fences.DestroyEvents(driver_).ok()) {
      ++entry;
      continue;
    }
    if (stream.unique_id) by_unique_id_.erase(*stream.unique_id);
    forgotten.insert(id);
    {
      const Guard guard(handles_lock_);
      handles_.erase(id);
    }
    entry = streams_.erase(entry);
  }
  if (forgotten.empty()) return;
  absl::erase_if(last_with_handle_,
                 [&](const auto& last) { return forgotten.contains(last.second); });
  for (auto& [id, stream] : streams_) {
    absl::erase_if(stream.ordered_after,
                   [&](const auto& other) { return forgotten.contains(other.first); });
  }
}

StreamProgress StreamTracker::LookLocked(StreamId viewer) const {
  // Frees from now on may come from streams that are not known yet.
  const Tick horizon = now() - 1;
  StreamProgress progress = {.known = Progress(horizon),
                             .ordered = Progress(horizon),
                             .fenced = horizon,
                             .capturing = capture_announced_ || capture_seen_};
  Tick unseen_passed = horizon;
  Tick unseen_fenced = horizon;
  const auto ours = streams_.find(viewer);
  for (const auto& [id, stream] : streams_) {
    Tick ordered = id == viewer ? horizon : stream.passed();
    if (ours != streams_.end()) {
      const auto waited = ours->second.ordered_after.find(id);
      if (waited != ours->second.ordered_after.end()) ordered = std::max(ordered, waited->second);
    }
    if (id == unseen_) {
      unseen_passed = stream.passed();
      progress.ordered.HoldBackAll(ordered);
      unseen_fenced = stream.unfenced_from - 1;
    } else {
      progress.known.HoldBack(id, stream.passed(), MayUseUndeclared(stream));
      progress.ordered.HoldBack(id, ordered, MayUseUndeclared(stream));
      progress.fenced = std::min(progress.fenced, stream.unfenced_from - 1);
    }
  }
  progress.all_fenced = std::min(progress.fenced, unseen_fenced);
  progress.done = progress.known;
  progress.done.HoldBackAll(unseen_passed);
  return progress;
}

}  // namespace unfrag::internal
