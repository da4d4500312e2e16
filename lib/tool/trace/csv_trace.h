#ifndef UNFRAG_LIB_TOOL_TRACE_CSV_TRACE_H_
#define UNFRAG_LIB_TOOL_TRACE_CSV_TRACE_H_

#include <string>

#include "absl/status/statusor.h"
#include "lib/tool/trace/input.h"
#include "lib/tool/trace/recording.h"

namespace unfrag::tool {

// Reads the `op,id,bytes,stream` format. Errors start with `name` and the line.
absl::StatusOr<Recording> ReadCsvTrace(Input& input, const std::string& name);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_TRACE_CSV_TRACE_H_
