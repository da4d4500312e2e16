#ifndef UNFRAG_LIB_TOOL_CLI_FLAGS_H_
#define UNFRAG_LIB_TOOL_CLI_FLAGS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/tool/replay/run.h"
#include "lib/tool/trace/recording.h"

namespace unfrag::tool {

// The command line as typed. Each command uses some of it.
struct Flags {
  std::string file;
  std::optional<int> snapshot_device;
  std::string device;
  std::optional<std::string> capacity;
  std::optional<std::string> slack;
  std::string options;
  std::string lag = "step";
  bool verify = false;
  bool json = false;
  std::optional<std::string> workload;
  std::vector<std::string> workloads;
  std::string folder;
  std::vector<std::pair<std::string, std::string>> settings;  // Of a Description.
  std::string seed = "1";
  std::string seconds = "0";
  std::string output = "report.html";
};

// Errors name the flag.
absl::StatusOr<RunOptions> ToRunOptions(const Flags& flags);
absl::StatusOr<uint64_t> ParseCountFlag(const char* flag, const std::string& text);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_CLI_FLAGS_H_
