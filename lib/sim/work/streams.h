#ifndef UNFRAG_LIB_SIM_WORK_STREAMS_H_
#define UNFRAG_LIB_SIM_WORK_STREAMS_H_

#include <cuda.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "lib/sim/base/handles.h"
#include "lib/sim/base/ledger.h"
#include "lib/sim/base/scheduler.h"
#include "lib/sim/work/contexts.h"

namespace unfrag::sim {

struct Capture;

struct Stream {
  enum class Kind { kLegacy, kBlocking, kNonBlocking };

  uint64_t id = 0;
  int device = 0;
  Kind kind = Kind::kNonBlocking;
  int priority = 0;
  Timeline* timeline = nullptr;
  Capture* capture = nullptr;
  size_t lane = 0;  // Its place in the capture.
};

struct Event {
  int device = 0;
  Snapshot snapshot;
  bool fresh = false;       // Not queried or waited for since its last record.
  uint64_t capture_id = 0;  // Set if the last record was captured; then `mark` is where.
  size_t mark = 0;
};

// Streams and events by handle, and the order that the legacy stream imposes (rules 46 to 49).
class Streams {
 public:
  using Snapshots = absl::InlinedVector<Snapshot, 1>;

  Streams(Ledger& ledger, Scheduler& scheduler, Contexts& contexts)
      : ledger_(ledger), scheduler_(scheduler), contexts_(contexts) {}

  static bool IsDefault(CUstream handle) {
    return handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
  }

  CUresult Create(unsigned flags, int priority, CUstream& handle);
  CUresult Find(CUstream handle, Stream*& stream);
  void Destroy(CUstream handle);

  CUresult CreateEvent(CUevent& handle);
  CUresult FindEvent(CUevent handle, Event*& event);
  void DestroyEvent(CUevent handle) { events_.Remove(handle); }

  // Ends the streams and events of a context that is reset.
  void DestroyAll(int device);

  // Calls queue(timeline), with the legacy stream's implicit waits around it.
  template <typename Queue>
  void InOrder(Stream& stream, Queue queue) {
    if (stream.kind != Stream::Kind::kNonBlocking) WaitImplicitly(stream);
    queue(*stream.timeline);
    if (stream.kind == Stream::Kind::kBlocking) {
      defaults_[stream.device].ahead_of_legacy[stream.id] = stream.timeline->Snap();
    }
  }

  // What a query of the stream, or a wait for it, covers.
  Snapshots Outstanding(const Stream& stream) const;

  size_t stream_count() const { return streams_.size(); }
  size_t event_count() const { return events_.size(); }

 private:
  struct DefaultStreams {
    std::optional<Stream> legacy;
    std::map<uint64_t, Stream> per_thread;
    // By stream id, work on blocking streams for which the legacy stream has yet to wait.
    std::map<uint64_t, Snapshot> ahead_of_legacy;
  };

  Stream NewStream(int device, Stream::Kind kind);
  Stream& DefaultStream(CUstream handle, int device);
  void WaitImplicitly(Stream& stream);
  CUresult Unknown(const void* handle, int rule, const char* what);

  Ledger& ledger_;
  Scheduler& scheduler_;
  Contexts& contexts_;
  Registry<CUstream, Stream> streams_;
  Registry<CUevent, Event> events_;
  std::array<DefaultStreams, kMaxDevices> defaults_;
  std::vector<CUstream> spare_handles_;
  absl::flat_hash_set<const void*> lost_with_context_;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_WORK_STREAMS_H_
