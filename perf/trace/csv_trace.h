#ifndef UNFRAG_PERF_TRACE_CSV_TRACE_H_
#define UNFRAG_PERF_TRACE_CSV_TRACE_H_

#include <string>

#include "absl/status/statusor.h"
#include "perf/trace/input.h"
#include "perf/trace/recording.h"

namespace unfrag::perf {

// Reads the `op,id,bytes,stream` format. Errors start with `name` and the line.
absl::StatusOr<Recording> ReadCsvTrace(Input& input, const std::string& name);

}  // namespace unfrag::perf

#endif  // UNFRAG_PERF_TRACE_CSV_TRACE_H_
