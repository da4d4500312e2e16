#ifndef UNFRAG_LIB_CORE_STREAMS_STREAM_TRACKER_H_
#define UNFRAG_LIB_CORE_STREAMS_STREAM_TRACKER_H_

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "lib/core/base/locks.h"
#include "lib/core/base/pending.h"
#include "lib/core/driver/driver.h"
#include "lib/core/streams/fence_log.h"
#include "unfrag/options.h"

namespace unfrag::internal {

// The legacy stream has two spellings.
inline Stream Canonical(Stream stream) { return stream == CU_STREAM_LEGACY ? nullptr : stream; }

class StreamTracker;

// A stream's id for the length of one call. The tracker remembers a raw stream meanwhile.
class StreamHold {
 public:
  // An attached stream, or none at all.
  explicit StreamHold(StreamId id = StreamId::kNone) : StreamHold(id, !IsForeign(id), nullptr) {}
  StreamHold(StreamId id, bool may_capture, StreamTracker* tracker)
      : may_capture_(may_capture), hold_(tracker, {id}) {}

  StreamId id() const { return hold_.get_deleter().id; }
  bool raw() const { return hold_ != nullptr; }
  // Whether to ask the driver. A raw stream has just been asked, and a foreign one cannot be.
  bool may_capture() const { return may_capture_; }
  // Leaves the hold, if there is one, to a block, whose free must drop it.
  void HandOn() { std::ignore = hold_.release(); }

 private:
  struct Dropper {
    void operator()(StreamTracker* tracker) const;
    StreamId id;
  };

  bool may_capture_;
  std::unique_ptr<StreamTracker, Dropper> hold_;
};

// Knows when freed memory may be reused or unmapped. An attached stream gets a fence when someone
// asks; a raw one may be gone by then, so it gets one at each free. Thread-safe, but Poll, the
// waits and captures must be serialised by the caller.
class StreamTracker {
 public:
  StreamTracker(const Driver& driver, Reuse reuse)
      : driver_(driver), undeclared_uses_(reuse != Reuse::kAfterDeclaredStreams) {}
  ~StreamTracker();

  // The stamp for a free that involves only attached streams.
  Tick now() const { return now_.load(); }
  // The handle as the host knows it, or null once the stream is forgotten.
  Stream HandleOf(StreamId id) const;
  size_t count() const;

  absl::StatusOr<StreamId> Attach(Stream stream);
  // Says whether the stream keeps its id, as one that has captured does.
  absl::StatusOr<bool> Detach(StreamId id);
  // From now on, streams that nobody names may use any block. They count as one more stream.
  void ExpectUnseenWork();
  bool expects_unseen_work() const { return unseen_work_; }
  // Its work counts as unseen. It may capture at any time, so the device is fenced no more.
  StreamId AttachForeign(Stream stream);
  StreamId ForeignId(Stream stream) const;
  bool any_foreign() const { return any_foreign_; }
  // Such a capture is as good as a foreign stream, where unseen work is expected.
  absl::Status AdmitUnannouncedCapture();

  // Identifies a raw stream.
  absl::StatusOr<StreamHold> Hold(Stream stream);
  void Drop(StreamId id);
  // The stamp for a free that involves the `held` raw streams. Fences them.
  absl::StatusOr<Tick> Stamp(absl::Span<const StreamId> held, StreamId owner);

  // All that the legacy stream has been given so far. Needs no driver call, so it cannot fail.
  Pending LegacyWork();

  // No lazy fence is recorded during a capture, since any stream may be drawn into it (rule 54).
  // `stream` is the one that begins or ends it.
  void SetCapturing(bool capturing, StreamId stream);

  // Fences those of `streams` that are attached, and asks nothing.
  absl::Status FenceAttached(StreamSet streams);
  // Fences the attached streams, and unseen work too if `whole_device`. Finds out what has ended.
  absl::StatusOr<StreamProgress> Poll(StreamId viewer, bool whole_device = false);
  // What is known already, with no driver call.
  StreamProgress Look(StreamId viewer) const;
  // What a capturing stream's next node will follow, if streams of `among` have joined it.
  // It says nothing of their work outside the graph.
  absl::StatusOr<Progress> JoinedInCapture(StreamId viewer, StreamSet among);
  // Orders the stream's next work after `work`. Says whether that took a wait.
  absl::StatusOr<bool> OrderAfter(StreamId waiter, const Pending& work);
  // Blocks until every fence is complete. Says whether there was any.
  absl::StatusOr<bool> WaitOnHost();
  // Blocks until all work on the device is over, seen or not.
  absl::Status WaitForDevice();

 private:
  struct Tracked {
    enum class Mode {
      kRaw,
      kAttached,
      kDetached,
      kForeign,  // Never fenced.
      kUnseen,   // All the streams of the device that nobody has named.
    };

    Tick passed() const { return std::min(fences.first_open(), unfenced_from) - 1; }

    StreamRef ref;
    std::optional<uint64_t> unique_id;
    Mode mode = Mode::kRaw;
    bool capturing = false;  // When it was last identified.
    bool captured = false;   // It is never forgotten: memory of a graph's pool stays with its id.
    bool fence_after_capture = false;  // A block that it used was freed while it captured.
    int holds = 0;
    Tick unfenced_from = kEndOfTime;
    Tick last_free = 0;  // While held.
    FenceLog fences;
    absl::flat_hash_map<StreamId, Tick> ordered_after;
  };

  absl::StatusOr<StreamId> Identify(Stream stream) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  StreamId Add(Stream stream, StreamRef ref, Tracked::Mode mode = Tracked::Mode::kRaw)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AddUnseen() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status AdmitRawCapture() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool FencesLazily(const Tracked& stream, StreamId viewer) const;
  absl::Status FenceRaw(Tracked& stream, Tick tick) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status FenceLazily(Tracked& stream, Tick tick) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ForgetFinished() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  StreamProgress LookLocked(StreamId viewer) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MayUseUndeclared(const Tracked& stream) const {
    return stream.mode == Tracked::Mode::kUnseen ||
           (undeclared_uses_ && (stream.mode != Tracked::Mode::kRaw || stream.captured) &&
            stream.mode != Tracked::Mode::kForeign);
  }

  const Driver& driver_;
  const bool undeclared_uses_;
  std::atomic<Tick> now_ = 1;
  std::atomic<bool> unseen_work_ = false;
  std::atomic<bool> any_foreign_ = false;

  mutable Mutex mutex_;
  std::map<StreamId, Tracked> streams_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uint64_t, StreamId> by_unique_id_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Stream, StreamId> foreign_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Stream, StreamId> last_with_handle_ ABSL_GUARDED_BY(mutex_);
  StreamId unseen_ ABSL_GUARDED_BY(mutex_) = StreamId::kNone;
  uint32_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  bool capture_announced_ ABSL_GUARDED_BY(mutex_) = false;
  bool capture_seen_ ABSL_GUARDED_BY(mutex_) = false;

  // Apart, so that telemetry never waits for a driver call.
  mutable SpinLock handles_lock_;
  absl::flat_hash_map<StreamId, Stream> handles_ ABSL_GUARDED_BY(handles_lock_);
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_STREAMS_STREAM_TRACKER_H_
