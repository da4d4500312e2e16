#ifndef UNFRAG_LIB_TOOL_CLI_COMMANDS_H_
#define UNFRAG_LIB_TOOL_CLI_COMMANDS_H_

#include "absl/status/statusor.h"
#include "lib/tool/cli/flags.h"

namespace unfrag::tool {

// A command prints its result and says whether it completed. An error means that it could not run.
using Command = absl::StatusOr<bool> (*)(const Flags&);

absl::StatusOr<bool> ReplayCommand(const Flags& flags);
absl::StatusOr<bool> FitCommand(const Flags& flags);
absl::StatusOr<bool> StressCommand(const Flags& flags);
absl::StatusOr<bool> ReportCommand(const Flags& flags);
absl::StatusOr<bool> DoctorCommand(const Flags& flags);
absl::StatusOr<bool> DemoCommand(const Flags& flags);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_CLI_COMMANDS_H_
