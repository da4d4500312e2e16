#include "lib/tool/replay/run.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lib/core/base/status.h"
#include "lib/core/driver/costs.h"

namespace unfrag::tool {
namespace {

constexpr uint64_t kLargestSimulatedDevice = uint64_t{2} << 40;

// A real card's size wherever one has a quarter more than the peak.
uint64_t DeviceWithRoom(uint64_t present_bytes, uint64_t peak_live_bytes) {
  const uint64_t peak = std::min(peak_live_bytes, kLargestSimulatedDevice / 2);
  for (const uint64_t bytes :
       {present_bytes, uint64_t{48} << 30, uint64_t{80} << 30, uint64_t{141} << 30}) {
    if (bytes >= peak + peak / 4) return bytes;
  }
  return 2 * peak;
}

// Sizes the simulated device, or sets the budget. Returns the capacity.
absl::StatusOr<uint64_t> ApplyCapacity(const Gpu& gpu, absl::Span<const Trace> threads,
                                       std::optional<uint64_t> capacity, Options& options) {
  const Simulator* simulator = gpu.simulator();
  if (simulator != nullptr) simulator->reset();
  UNFRAG_ASSIGN(const Gpu::Memory memory, gpu.GetMemory());
  if (simulator == nullptr) {
    options.budget_bytes = std::min(options.budget_bytes, capacity.value_or(kUnlimited));
    return std::min<uint64_t>(options.budget_bytes, memory.total_bytes);
  }
  const uint64_t bytes =
      capacity ? *capacity : DeviceWithRoom(memory.total_bytes, PeakLiveBytes(threads));
  UNFRAG_TRY(simulator->Configure(absl::StrCat("capacity=", bytes)));
  return bytes;
}

}  // namespace

absl::StatusOr<RunResult> RunUnfrag(Gpu& gpu, const Trace& trace, const RunOptions& options) {
  return RunUnfrag(gpu, absl::MakeSpan(&trace, 1), options);
}

absl::StatusOr<RunResult> RunUnfrag(Gpu& gpu, absl::Span<const Trace> threads,
                                    const RunOptions& options) {
  RunResult result;
  Options settings = gpu.AllocatorOptions(options.allocator);
  UNFRAG_ASSIGN(result.capacity_bytes,
                ApplyCapacity(gpu, threads, options.capacity_bytes, settings));
  UNFRAG_ASSIGN(std::unique_ptr<Allocator> allocator, Allocator::Create(settings));

  absl::Status audit;
  std::optional<OverflowMeter> meter;
  if (settings.overflow_bytes != 0) meter.emplace(threads.front());
  const auto observe = [&](const ReplayPosition& position) {
    if (position.last) result.stats = allocator->GetStats();
    if (meter) meter->Note(position.rows_done, allocator->GetStats());
    if (options.observer) options.observer(position, *allocator);
    if (position.last && options.verify) audit = allocator->Audit();
  };
  UnfragSubject subject(*allocator);
  static_cast<ReplayResult&>(result) =
      Replay(gpu, threads, subject, {options.lag, options.verify, observe});
  allocator.reset();
  if (meter) result.overflow = meter->figures();

  if (!audit.ok()) {
    result.failure = {ReplayFailure::Kind::kVerification, std::string(audit.message())};
  }
  AddSimulatorReports(gpu, result);
  if (gpu.simulator() == nullptr) {
    result.counts = {result.stats.peak_physical_bytes, result.stats.host_waits,
                     result.stats.driver};
  }
  return result;
}

uint64_t PeakLiveBytes(absl::Span<const Trace> threads) {
  std::vector<absl::uint128> step_peaks;
  for (const Trace& trace : threads) {
    absl::uint128 live = 0;
    absl::uint128 peak = 0;
    size_t step = 0;
    const auto end_step = [&] {
      step_peaks.resize(std::max(step_peaks.size(), step + 1));
      step_peaks[step++] += std::exchange(peak, live);
    };
    for (const Trace::Row& row : trace.rows) {
      if (row.op == Trace::Op::kAlloc) live += trace.blocks[row.block].bytes;
      if (row.op == Trace::Op::kFree) live -= trace.blocks[row.block].bytes;
      peak = std::max(peak, live);
      if (row.op == Trace::Op::kStep) end_step();
    }
    end_step();
  }
  return Saturated(std::ranges::max(step_peaks));
}

double ModelledDriverSeconds(const DriverCounts& calls) {
  namespace cost = internal::cost;
  return 1e-6 * static_cast<double>(calls.create * cost::kCreate + calls.map * cost::kMap +
                                    calls.access * cost::kAccess + calls.unmap * cost::kUnmap +
                                    calls.release * cost::kRelease);
}

uint64_t LeastCapacity(const Trace& trace, const Options& options) {
  const uint64_t peak = trace.peak_live_bytes;
  return peak == 0 ? 0 : peak - std::min(peak - 1, options.overflow_bytes);
}

absl::StatusOr<uint64_t> MostCapacity(const Gpu& gpu) {
  if (gpu.simulator() != nullptr) return kLargestSimulatedDevice;
  UNFRAG_ASSIGN(const Gpu::Memory memory, gpu.GetMemory());
  return memory.free_bytes;
}

}  // namespace unfrag::tool
