// What would have got a job past running out of memory, found by replaying it.

#ifndef UNFRAG_LIB_TOOL_REPORT_CURES_H_
#define UNFRAG_LIB_TOOL_REPORT_CURES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/tool/replay/outcome.h"

namespace unfrag::tool {

struct Cure {
  std::string text;
  std::string command;  // For a shell, if there is one. It holds no text from the user or the file.
};

// The option that lets a replay finish in host memory, if one does. For one that ran out of memory.
std::optional<Cure> FindOverflowCure(Gpu& gpu, const Outcome& outcome);

// The easiest first. Empty unless the job or its replay ran out of memory.
absl::StatusOr<std::vector<Cure>> FindCures(Gpu& gpu, const Outcome& outcome);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_REPORT_CURES_H_
