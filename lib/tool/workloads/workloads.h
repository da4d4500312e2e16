// Seeded programs with variable input shapes. A seed gives the same trace on every machine.

#ifndef UNFRAG_LIB_TOOL_WORKLOADS_WORKLOADS_H_
#define UNFRAG_LIB_TOOL_WORKLOADS_WORKLOADS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/tool/trace/recording.h"
#include "lib/tool/workloads/description.h"

namespace unfrag::tool {

std::vector<std::string> WorkloadNames();

// Fails on an unknown name, or if the trace would be longer than a file may be.
absl::StatusOr<Trace> MakeWorkload(const std::string& name, uint64_t seed, uint64_t steps);

// A trace for each thread of a description that has passed its check. The first also holds
// `weight_bytes` from start to end.
absl::StatusOr<std::vector<Trace>> MakeThreads(const Description& description, uint64_t seed,
                                               uint64_t weight_bytes = 0);

// Makes "workload:NAME[:SEED[:STEPS]]", by default with seed 1 and 200 steps. Anything else is a
// path for ReadRecording.
absl::StatusOr<Recording> ReadFileOrWorkload(const std::string& source,
                                             const ReadOptions& options = {});

// The sources of the long jobs, as ReadFileOrWorkload takes them.
std::vector<std::string> LongJobs();

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_WORKLOADS_WORKLOADS_H_
