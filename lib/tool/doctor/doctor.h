// Finds out whether the allocator works on a machine, and where its driver differs from the
// simulator.
#ifndef UNFRAG_LIB_TOOL_DOCTOR_DOCTOR_H_
#define UNFRAG_LIB_TOOL_DOCTOR_DOCTOR_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/tool/doctor/probe.h"
#include "lib/tool/doctor/timings.h"
#include "lib/tool/gpu/gpu.h"

namespace unfrag::tool {

struct ProbeResult {
  bool Fails() const;
  bool Disagrees() const;

  const Probe* probe;
  Finding driver;
  std::optional<Finding> simulator;
};

struct Diagnosis {
  bool Works() const;

  std::vector<ProbeResult> probes;       // By rule.
  std::vector<ProbeResult> host_chunks;  // The same. Only overflow needs them.
  absl::Status allocator;                // The allocator itself, through a remap.
  absl::StatusOr<std::vector<CallTiming>> timings;
};

// Runs in a child process, so it has to come before this one starts the driver.
std::vector<ProbeResult> ProbeHostChunks(const GpuOpener& open);

// Holds at most about 450 MiB of device memory. `simulator` may be null. It runs on the thread that
// opened the two.
Diagnosis Diagnose(const Gpu& gpu, const Gpu* simulator, std::vector<ProbeResult> host_chunks);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_DOCTOR_DOCTOR_H_
