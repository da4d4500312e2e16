#include "lib/tool/doctor/doctor.h"

#include <algorithm>

#include "lib/core/base/status.h"
#include "unfrag/allocator.h"

namespace unfrag::tool {
namespace {

// Frees every other block of a full budget, then asks for all the free space in one piece.
absl::Status TryAllocator(const Gpu& gpu) {
  constexpr uint32_t kBlocks = 8;
  Rig rig(gpu);
  Options options = gpu.AllocatorOptions();
  const size_t chunk = options.chunk_bytes = std::max(size_t{4} << 20, rig.page());
  options.budget_bytes = kBlocks * chunk;
  CUstream stream = rig.NewStream();
  UNFRAG_ASSIGN(const std::unique_ptr<Allocator> allocator, Allocator::Create(options));
  const auto address = [](void* block) { return reinterpret_cast<CUdeviceptr>(block); };

  void* blocks[kBlocks];
  for (uint32_t i = 0; i < kBlocks; ++i) {
    UNFRAG_ASSIGN(blocks[i], allocator->Allocate(chunk, stream));
    rig.Fill(address(blocks[i]), chunk, i, stream);
  }
  for (uint32_t i = 0; i < kBlocks; i += 2) UNFRAG_TRY(allocator->Free(blocks[i]));
  const size_t half = kBlocks / 2 * chunk;
  UNFRAG_ASSIGN(void* const large, allocator->Allocate(half, stream));
  rig.Fill(address(large), half, kBlocks, stream);

  bool intact = rig.Holds(address(large), half, kBlocks, stream);
  for (uint32_t i = 1; i < kBlocks; i += 2)
    intact &= rig.Holds(address(blocks[i]), chunk, i, stream);
  UNFRAG_TRY(rig.status());
  return intact ? allocator->Audit() : absl::DataLossError("a remap changed a live block's bytes");
}

void CompareAndSort(std::vector<ProbeResult>& results, const Gpu* simulator) {
  if (simulator != nullptr) {
    for (ProbeResult& result : results) result.simulator = RunProbe(*result.probe, *simulator);
  }
  std::stable_sort(results.begin(), results.end(),
                   [](const auto& a, const auto& b) { return a.probe->rule < b.probe->rule; });
}

}  // namespace

bool ProbeResult::Fails() const {
  return probe->role == Probe::Role::kNeeded && driver.answer == Finding::Answer::kNo;
}

bool ProbeResult::Disagrees() const {
  return simulator && probe->role != Probe::Role::kFeature && !probe->simulator_is_stricter &&
         driver.answer != Finding::Answer::kUntested &&
         simulator->answer != Finding::Answer::kUntested && driver.answer != simulator->answer;
}

bool Diagnosis::Works() const {
  return allocator.ok() && std::none_of(probes.begin(), probes.end(),
                                        [](const ProbeResult& result) { return result.Fails(); });
}

std::vector<ProbeResult> ProbeHostChunks(const GpuOpener& open) {
  const std::span<const Probe> probes = HostChunkProbes();
  std::vector<ProbeResult> results;
  for (Finding& finding : RunProbesInChild(probes, open)) {
    results.push_back({&probes[results.size()], std::move(finding)});
  }
  return results;
}

Diagnosis Diagnose(const Gpu& gpu, const Gpu* simulator, std::vector<ProbeResult> host_chunks) {
  Diagnosis diagnosis;
  diagnosis.host_chunks = std::move(host_chunks);
  for (const std::span<const Probe> probes : {MemoryProbes(), StreamProbes(), BlockingProbes()}) {
    for (const Probe& probe : probes) diagnosis.probes.push_back({&probe, RunProbe(probe, gpu)});
  }
  CompareAndSort(diagnosis.probes, simulator);
  CompareAndSort(diagnosis.host_chunks, simulator);
  diagnosis.allocator = TryAllocator(gpu);
  diagnosis.timings = TimeVmmCalls(gpu);
  return diagnosis;
}

}  // namespace unfrag::tool
