#include "perf/peers/compare.h"

#include <algorithm>
#include <future>

#include "lib/core/base/status.h"
#include "lib/core/driver/costs.h"
#include "lib/tool/replay/fit.h"
#include "perf/peers/cards.h"

namespace unfrag::tool {
namespace {

// A trace with more than this runs out of memory, and no sum of sizes overflows.
constexpr uint64_t kLargestJobBytes = uint64_t{1} << 40;

uint64_t TightCapacity(uint64_t peak_live_bytes) {
  const uint64_t bytes = peak_live_bytes + peak_live_bytes * 3 / 100;
  return std::max<uint64_t>((bytes + kFitStepBytes - 1) / kFitStepBytes, 1) * kFitStepBytes;
}

// The trial that held the most, or one that ran out of memory.
absl::StatusOr<Trial> RunWorstWithRoom(const DeviceFacts& device, const Entrant& entrant,
                                       const Trace& trace, absl::Span<const uint64_t> cards,
                                       Lag lag) {
  Trial worst;
  for (const uint64_t card : cards) {
    UNFRAG_ASSIGN(const Trial trial,
                  RunTrial(entrant, trace, {device.id.c_str(), card, lag, /*roomy=*/true}));
    if (!trial.completed) return trial;
    if (trial.peak_physical_bytes >= worst.peak_physical_bytes) worst = trial;
  }
  return worst;
}

absl::StatusOr<Standing> RunTrials(const DeviceFacts& device, const Entrant& entrant,
                                   const Trace& trace) {
  const auto run = [&](uint64_t capacity, Lag lag) {
    return RunTrial(entrant, trace, {device.id.c_str(), capacity, lag});
  };
  const uint64_t live = std::min(trace.peak_live_bytes, kLargestJobBytes);
  const std::vector<uint64_t> cards =
      device.simulated ? CardsThatHold(live + live / 4) : std::vector{device.free_bytes};
  Standing standing;
  UNFRAG_ASSIGN(standing.roomy, RunWorstWithRoom(device, entrant, trace, cards, Lag::kNone));
  UNFRAG_ASSIGN(standing.lagging, RunWorstWithRoom(device, entrant, trace, cards, Lag::kStep));
  UNFRAG_ASSIGN(standing.tight, run(TightCapacity(live), Lag::kStep));
  const auto completes = [&](uint64_t capacity) -> absl::StatusOr<bool> {
    UNFRAG_ASSIGN(const Trial trial, run(capacity, Lag::kNone));
    return trial.completed;
  };
  UNFRAG_ASSIGN(standing.smallest_capacity_bytes,
                FindSmallestCapacity(trace.peak_live_bytes, cards.back(), completes));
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
  namespace cost = internal::cost;
  const uint64_t microseconds = cost::kCreate * handles.create + cost::kMap * handles.map +
                                cost::kAccess * handles.access + cost::kUnmap * handles.unmap +
                                cost::kRelease * handles.release;
  return static_cast<double>(microseconds) / 1000;
}

}  // namespace unfrag::tool
