// Which calls wait for a running kernel. A remap is free of waits only if none of its calls do.
#include "lib/tool/doctor/chunk_life.h"
#include "lib/tool/doctor/kernels.h"
#include "lib/tool/doctor/probe.h"

namespace unfrag::tool {
namespace {

template <ChunkLife::Call kProbed>
Finding ReturnsBesideKernel(Rig& rig) {
  ChunkLife chunk(rig, rig.Reserve(rig.page()), rig.page(), AllocatorProperties(rig.gpu()));
  Spinner spinner(rig, rig.NewStream());
  for (const ChunkLife::Call call : ChunkLife::kCalls) {
    if (call < kProbed) chunk.Make(call);
  }
  if (const absl::Status started = spinner.Start(); !started.ok()) {
    return Finding::Untested(started);
  }
  chunk.Make(kProbed);
  return Finding::Whether(spinner.IsRunning());
}

// What a remap does: a second mapping appears while work on the first is still queued.
Finding AliasUnderWork(Rig& rig) {
  constexpr uint32_t kLate = 0xA11A5;
  const Rig::Handle handle = rig.Create(rig.page());
  const CUdeviceptr original = rig.MapAlone(handle, rig.page());
  CUstream writer = rig.NewStream();
  CUstream reader = rig.NewStream();
  Spinner spinner(rig, writer);
  rig.Fill(original, rig.page(), 0, writer);
  if (!spinner.Start().ok()) rig.KeepBusy(writer);
  rig.Fill(original, rig.page(), kLate, writer);
  const CUdeviceptr alias = rig.MapAlone(handle, rig.page());
  const bool queued = spinner.IsRunning();
  UNFRAG_REQUIRE(rig, cuStreamWaitEvent, reader, rig.Record(writer), 0);
  if (!rig.Holds(alias, rig.page(), kLate, reader)) return Finding::Whether(false);
  return queued ? Finding() : Finding::Untested("the work ended before the alias was made");
}

}  // namespace

std::span<const Probe> BlockingProbes() {
  using enum Probe::Role;
  static constexpr Probe kProbes[] = {
      {22, kNeeded, "an alias made under queued work sees it", AliasUnderWork},
      {28, kAssumed, "unmapping does not wait for a kernel",
       ReturnsBesideKernel<ChunkLife::kUnmap>},
      {28, kAssumed, "releasing does not wait for a kernel",
       ReturnsBesideKernel<ChunkLife::kRelease>},
      {29, kAssumed, "creating does not wait for a kernel",
       ReturnsBesideKernel<ChunkLife::kCreate>},
      {29, kAssumed, "mapping does not wait for a kernel", ReturnsBesideKernel<ChunkLife::kMap>},
      {29, kAssumed, "granting access does not wait for a kernel",
       ReturnsBesideKernel<ChunkLife::kGrant>},
  };
  return kProbes;
}

}  // namespace unfrag::tool
