#include "perf/peers/compare.h"

#include <algorithm>
#include <future>

#include "lib/core/base/status.h"
#include "lib/tool/replay/fit.h"

namespace unfrag::tool {
namespace {

uint64_t TightCapacity(uint64_t peak_live_bytes) {
  const uint64_t bytes = peak_live_bytes + peak_live_bytes * 3 / 100;
  return std::max<uint64_t>((bytes + kFitStepBytes - 1) / kFitStepBytes, 1) * kFitStepBytes;
}

absl::StatusOr<Standing> RunTrials(const DeviceFacts& device, const Entrant& entrant,
                                   const Trace& trace) {
  const auto run = [&](std::optional<uint64_t> capacity, Lag lag) {
    return RunTrial(entrant, trace, {device.id.c_str(), capacity, lag});
  };
  Standing standing;
  UNFRAG_ASSIGN(standing.roomy, run(std::nullopt, Lag::kNone));
  UNFRAG_ASSIGN(standing.lagging, run(std::nullopt, Lag::kStep));
  const uint64_t live = trace.peak_live_bytes;
  UNFRAG_ASSIGN(standing.tight,
                run(TightCapacity(std::min(live, device.plenty_bytes)), Lag::kStep));
  const auto completes = [&](uint64_t capacity) -> absl::StatusOr<bool> {
    UNFRAG_ASSIGN(const Trial trial, run(capacity, Lag::kNone));
    return trial.completed;
  };
  UNFRAG_ASSIGN(standing.smallest_capacity_bytes,
                FindSmallestCapacity(live, device.plenty_bytes, completes));
  return standing;
}

}  // namespace

Lineup MakeLineup(const DeviceFacts& device) {
  using Kind = Entrant::Kind;
  const Entrant all[] = {
      {.name = "unfrag", .description = "default options", .maps_handles = true},
      {.name = "unfrag_lean",
       .description = "unfrag with slack=1%",
       .unfrag_options = "slack=1%",
       .maps_handles = true},
      {.name = "expandable",
       .description = "expandable segments of PyTorch",
       .kind = Kind::kPlugin,
       .plugin = kPytorchExpandable,
       .maps_handles = true},
      {.name = "default",
       .description = "the default allocator of PyTorch",
       .kind = Kind::kPlugin,
       .plugin = kPytorchDefault},
      {.name = "rmm",
       .description = "pool_memory_resource of RMM",
       .kind = Kind::kPlugin,
       .plugin = kRmmGrowing,
       .plugin_when_limited = kRmmTakingAll},
      {.name = "cuda_malloc_async",
       .description = "cudaMallocAsync of CUDA",
       .kind = Kind::kDriverPool},
  };
  Lineup lineup = {device};
  for (const Entrant& entrant : all) {
    if (entrant.kind == Kind::kPlugin && !IsBuilt(entrant.plugin)) {
      lineup.absentees.push_back({entrant.name, "not built; ./run peers builds it"});
    } else if (entrant.kind == Kind::kDriverPool && device.simulated) {
      lineup.absentees.push_back({entrant.name, "needs a GPU"});
    } else {
      lineup.entrants.push_back(entrant);
    }
  }
  return lineup;
}

Comparison Compare(const Lineup& lineup, const std::string& trace_name, const Trace& trace) {
  // Each process has a simulator of its own, but a GPU must be taken in turns.
  const auto launch = lineup.device.simulated ? std::launch::async : std::launch::deferred;
  std::vector<std::future<absl::StatusOr<Standing>>> running;
  running.reserve(lineup.entrants.size());
  for (const Entrant& entrant : lineup.entrants) {
    running.push_back(std::async(launch, [&] { return RunTrials(lineup.device, entrant, trace); }));
  }
  Comparison comparison = {trace_name, trace.peak_live_bytes, trace.blocks.size(),
                           trace.streams.size()};
  for (auto& standing : running) comparison.standings.push_back(standing.get());
  return comparison;
}

double ModelledDriverMilliseconds(const DriverCounts& handles) {
  const uint64_t microseconds = 30 * handles.create + 2 * handles.map + 40 * handles.access +
                                30 * handles.unmap + 30 * handles.release;
  return static_cast<double>(microseconds) / 1000;
}

}  // namespace unfrag::tool
