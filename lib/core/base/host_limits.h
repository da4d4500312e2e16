#ifndef UNFRAG_LIB_CORE_BASE_HOST_LIMITS_H_
#define UNFRAG_LIB_CORE_BASE_HOST_LIMITS_H_

#include <filesystem>
#include <string>

#include "lib/core/base/units.h"

namespace unfrag::internal {

struct HostLimit {
  Bytes bytes = kMaxBytes;
  std::string source;  // For an error: "this machine", or "its cgroup".
};

// The least of the machine's memory, the NUMA node's, and the limits of this process's cgroups.
HostLimit ReadHostLimit(int node, const std::filesystem::path& root = "/");
bool IsWsl(const std::filesystem::path& root = "/");

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_BASE_HOST_LIMITS_H_
