// Seeded programs with variable input shapes. A seed gives the same trace on every machine.

#ifndef UNFRAG_PERF_WORKLOADS_WORKLOADS_H_
#define UNFRAG_PERF_WORKLOADS_WORKLOADS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/tool/trace/trace.h"

namespace unfrag::tool {

std::vector<std::string> WorkloadNames();

// Fails on an unknown name, or if the trace would be longer than a file may be.
absl::StatusOr<Trace> MakeWorkload(const std::string& name, uint64_t seed, uint64_t steps);

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_WORKLOADS_WORKLOADS_H_
