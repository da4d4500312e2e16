#ifndef UNFRAG_LIB_SIM_WORK_CAPTURES_H_
#define UNFRAG_LIB_SIM_WORK_CAPTURES_H_

#include <cuda.h>

#include <cstdint>
#include <list>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "lib/sim/base/ledger.h"
#include "lib/sim/work/graphs.h"
#include "lib/sim/work/streams.h"

namespace unfrag::sim {

struct Capture {
  // For each lane, how many of its operations come before some place in the graph.
  using Progress = std::vector<size_t>;
  using Nodes = std::vector<CUgraphNode>;
  struct Place {
    Progress progress;
    Nodes dependencies;  // Of a node that is added here.
  };
  struct Lane : Place {
    Stream* stream = nullptr;
  };

  uint64_t id = 0;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  uint64_t thread = 0;
  CUgraph graph_handle = nullptr;
  Graph* graph = nullptr;
  std::vector<Lane> lanes;
  std::vector<Place> marks;
  absl::flat_hash_map<CUgraphNode, Nodes> nodes;
  bool invalidated = false;
};

// Running stream captures, and the calls that they forbid (rules 50 to 56). A check that fails
// reports the breach and invalidates the capture.
class Captures {
 public:
  Captures(Ledger& ledger, Graphs& graphs) : ledger_(ledger), graphs_(graphs) {}

  CUresult Begin(Stream& stream, CUstreamCaptureMode mode);
  CUresult End(Stream& stream, CUgraph& graph);
  void Leave(Stream& stream);  // The stream is being destroyed.
  void AbandonAll(int device);

  // These take a capturing stream, but for Wait, which may draw one into the capture.
  static CUresult Add(Stream& stream, Graph::Action action);
  static CUresult Record(Stream& stream, Event& event);
  CUresult Wait(Stream& stream, const Event& event);

  bool BlocksLegacy(const Stream& stream) const;
  // Null unless the node belongs to a running capture.
  const Capture::Nodes* DependenciesOf(CUgraphNode node) const;

  CUresult CheckUnsafeCall();
  CUresult CheckUsable(const Stream& stream);
  CUresult CheckNotCapturing(const Stream& stream, int rule);
  CUresult CheckNotCaptured(const Event& event);
  CUresult CheckNoneOn(int device);

 private:
  template <typename Predicate>
  CUresult Forbid(Predicate applies_to, int rule, const char* text, CUresult code);
  void Remove(Capture& capture);

  Ledger& ledger_;
  Graphs& graphs_;
  std::list<Capture> running_;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_WORK_CAPTURES_H_
