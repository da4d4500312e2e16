#ifndef UNFRAG_LIB_SIM_WORK_DISPATCHER_H_
#define UNFRAG_LIB_SIM_WORK_DISPATCHER_H_

#include <cuda.h>

#include "lib/sim/base/ledger.h"
#include "lib/sim/base/scheduler.h"
#include "lib/sim/memory/page_table.h"
#include "lib/sim/work/captures.h"
#include "lib/sim/work/graphs.h"
#include "lib/sim/work/streams.h"

namespace unfrag::sim {

// Sends what a client queues on a stream to its timeline, or to its capture if it has one.
class Dispatcher {
 public:
  Dispatcher(Ledger& ledger, Scheduler& scheduler, PageTable& pages, Streams& streams,
             Captures& captures)
      : ledger_(ledger),
        scheduler_(scheduler),
        pages_(pages),
        streams_(streams),
        captures_(captures) {}

  // The caller has checked the ranges that the operation touches.
  CUresult Submit(Stream& stream, Operation operation);
  CUresult Record(Stream& stream, CUevent handle, bool external);
  CUresult RecordOnDevice(int device, CUevent handle);
  CUresult Wait(Stream& stream, CUevent handle, bool external);
  CUresult Launch(Stream& stream, Executable& executable);

  // Makes the host wait for the stream, which may be gone afterwards.
  void Await(const Stream& stream);

 private:
  void Queue(Timeline& timeline, Operation operation);
  void Replay(const Graph::Action& action, Timeline& lane, std::vector<Snapshot>& marks);
  CUresult CheckAddresses(const Graph& graph);

  Ledger& ledger_;
  Scheduler& scheduler_;
  PageTable& pages_;
  Streams& streams_;
  Captures& captures_;
  std::array<Timeline*, kMaxDevices> joins_ = {};  // Each follows all of its device's streams.
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_WORK_DISPATCHER_H_
