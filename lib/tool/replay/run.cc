#include "lib/tool/replay/run.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "lib/core/base/status.h"

namespace unfrag::tool {
namespace {

constexpr uint64_t kLargestSimulatedDevice = uint64_t{2} << 40;

// Sizes the simulated device, or sets the budget. Returns the capacity.
absl::StatusOr<uint64_t> ApplyCapacity(const Gpu& gpu, const Trace& trace,
                                       std::optional<uint64_t> capacity, Options& options) {
  const Simulator* simulator = gpu.simulator();
  if (simulator != nullptr) simulator->reset();
  UNFRAG_ASSIGN(const Gpu::Memory memory, gpu.GetMemory());
  if (simulator == nullptr) {
    options.budget_bytes = std::min(options.budget_bytes, capacity.value_or(kUnlimited));
    return std::min<uint64_t>(options.budget_bytes, memory.total_bytes);
  }
  const uint64_t roomy = 2 * std::min(trace.peak_live_bytes, kLargestSimulatedDevice / 2);
  const uint64_t bytes = capacity.value_or(std::max<uint64_t>(memory.total_bytes, roomy));
  UNFRAG_TRY(simulator->Configure(absl::StrCat("capacity=", bytes)));
  return bytes;
}

// No chunk of a large block is shorter than this. A small block lies in two chunks at most, which
// the pattern at its ends covers.
uint64_t PatternStride(const Options& options) {
  const bool one_size = options.chunk_bytes != kAutomaticChunkBytes && options.overflow_bytes == 0;
  return std::max(one_size ? std::bit_floor(options.chunk_bytes) : 0,
                  ReplayOptions().pattern_stride);
}

}  // namespace

absl::StatusOr<RunResult> RunUnfrag(Gpu& gpu, const Trace& trace, const RunOptions& options) {
  RunResult result;
  Options settings = gpu.AllocatorOptions(options.allocator);
  UNFRAG_ASSIGN(result.capacity_bytes, ApplyCapacity(gpu, trace, options.capacity_bytes, settings));
  UNFRAG_ASSIGN(std::unique_ptr<Allocator> allocator, Allocator::Create(settings));

  absl::Status audit;
  std::optional<OverflowMeter> meter;
  if (settings.overflow_bytes != 0) meter.emplace(trace);
  const auto observe = [&](const ReplayPosition& position) {
    if (position.last) result.stats = allocator->GetStats();
    if (meter) meter->Note(position.rows_done, allocator->GetStats());
    if (options.observer) options.observer(position, *allocator);
    if (position.last && options.verify) audit = allocator->Audit();
  };
  UnfragSubject subject(*allocator);
  static_cast<ReplayResult&>(result) =
      Replay(gpu, trace, subject, {options.lag, options.verify, PatternStride(settings), observe});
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
