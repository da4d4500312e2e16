#ifndef UNFRAG_LIB_CORE_BASE_HOST_LIMITS_H_
#define UNFRAG_LIB_CORE_BASE_HOST_LIMITS_H_

#include <filesystem>
#include <string>

#include "lib/core/base/units.h"

namespace unfrag::internal {

struct HostLimit {
  Bytes bytes = kMaxBytes;
  std::string source;  // For an error, such as "this machine".
};

// What the process could pin now: the least that the machine, the NUMA node and each of its cgroups
// have left. File caches count as free.
HostLimit ReadHostLimit(int node, const std::filesystem::path& root = "/");
// `node`, or the nearest one if it has no memory.
int NearestNodeWithMemory(int node, const std::filesystem::path& root = "/");
// How many allocators may draw on that memory: one for each rank on this machine, or for each GPU
// that this process can see.
uint64_t CountHostSharers(const std::filesystem::path& root = "/");
bool IsWsl(const std::filesystem::path& root = "/");

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_BASE_HOST_LIMITS_H_
