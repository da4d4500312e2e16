// The same trials of one trace for every allocator. docs/performance.md explains them.

#ifndef UNFRAG_PERF_PEERS_COMPARE_H_
#define UNFRAG_PERF_PEERS_COMPARE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "perf/peers/trial.h"

namespace unfrag::tool {

struct Lineup {
  struct Absentee {
    std::string name;
    std::string reason;
  };

  DeviceFacts device;
  std::vector<Entrant> entrants;
  std::vector<Absentee> absentees;
};

Lineup MakeLineup(const DeviceFacts& device);

struct Standing {
  Trial roomy;    // The worst on the cards that have room, where work ends at once.
  Trial lagging;  // The same, where work stays queued until each step ends.
  Trial tight;    // Work lags, with 3% more memory than is ever live.
  std::optional<uint64_t> smallest_capacity_bytes;
};

struct Comparison {
  std::string trace_name;
  uint64_t peak_live_bytes = 0;
  size_t allocations = 0;
  size_t streams = 0;
  std::vector<absl::StatusOr<Standing>> standings;  // By entrant.
};

Comparison Compare(const Lineup& lineup, const std::string& trace_name, const Trace& trace);

// What the calls would take at the H100's cost for each handle. A model, not a measurement.
double ModelledDriverMilliseconds(const DriverCounts& handles);

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_PEERS_COMPARE_H_
