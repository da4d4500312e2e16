// One replay of a trace through one allocator, on a device of a given size.

#ifndef UNFRAG_PERF_PEERS_TRIAL_H_
#define UNFRAG_PERF_PEERS_TRIAL_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "lib/tool/replay/replay.h"
#include "perf/peers/child.h"
#include "perf/peers/plugins.h"

namespace unfrag::tool {

// An allocator in the comparison.
struct Entrant {
  enum class Kind { kUnfrag, kPlugin, kDriverPool };

  std::string name;
  std::string description;  // Its version follows.
  Kind kind = Kind::kUnfrag;
  const char* unfrag_options = "";
  Plugin plugin = {};
  Plugin plugin_when_limited = plugin;
  // Whether it works in physical handles, which the model of driver time prices.
  bool maps_handles = false;
};

struct TrialSettings {
  std::string device;  // As Gpu::Open takes it.
  uint64_t capacity_bytes = 0;
  Lag lag = Lag::kNone;
  bool roomy = false;  // Whether the capacity is a whole card's.
};

// A GPU gives only the peak among the counts.
struct Trial : ReplayCounts {
  bool completed = false;  // Else it ran out of memory.
  uint64_t capacity_bytes = 0;
  uint64_t stream_waits = 0;
  FixedText version;
};

struct DeviceFacts {
  FixedText id;
  FixedText name;
  bool simulated = false;
  uint64_t free_bytes = 0;
};

// Both run in a child process.
absl::StatusOr<DeviceFacts> ProbeDevice(const std::string& device);
absl::StatusOr<Trial> RunTrial(const Entrant& entrant, const Trace& trace,
                               const TrialSettings& settings);

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_PEERS_TRIAL_H_
