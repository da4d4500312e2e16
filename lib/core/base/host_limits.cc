#include "lib/core/base/host_limits.h"

#include <glob.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace unfrag::internal {
namespace {

// The number after the word `key`, or with no key, the first word if it is a number.
std::optional<Bytes> ReadFigure(const std::filesystem::path& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  uint64_t count = 0;
  if (!(file >> count)) return std::nullopt;
  std::string unit;
  file >> unit;
  return Bytes(unit == "kB" ? count * 1024 : count);
}

std::filesystem::path NodeFolder(const std::filesystem::path& root, int node) {
  return root / absl::StrCat("sys/devices/system/node/node", node);
}

// Over memory.high, a group is throttled until it can reclaim memory, and pinned memory never is.
std::optional<Bytes> LeftInCgroup(const std::filesystem::path& group, bool version2) {
  const auto read = [&](const std::string& name, const std::string& key = "") {
    return ReadFigure(group / ("memory." + name), key);
  };
  std::optional<Bytes> limit = read(version2 ? "max" : "limit_in_bytes");
  if (const auto high = read("high")) limit = std::min(*high, limit.value_or(*high));
  if (!limit) return std::nullopt;
  const auto cache = [&](const std::string& kind) {
    return read("stat", (version2 ? "" : "total_") + kind).value_or(Bytes());
  };
  const Bytes used = read(version2 ? "current" : "usage_in_bytes").value_or(Bytes());
  return limit->Beyond(used.Beyond(cache("active_file") + cache("inactive_file")));
}

}  // namespace

HostLimit ReadHostLimit(int node, const std::filesystem::path& root) {
  HostLimit limit;
  const auto lower = [&](std::optional<Bytes> bytes, const std::string& source) {
    if (bytes && *bytes < limit.bytes) limit = {*bytes, source};
  };
  lower(ReadFigure(root / "proc/meminfo", "MemAvailable:"), "this machine");

  node = NearestNodeWithMemory(node, root);
  const std::filesystem::path figures = NodeFolder(root, node) / "meminfo";
  if (std::optional<Bytes> free = ReadFigure(figures, "MemFree:")) {
    for (const char* cache : {"Active(file):", "Inactive(file):"})
      *free += ReadFigure(figures, cache).value_or(Bytes());
    lower(free, absl::StrCat("NUMA node ", node));
  }

  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const bool version2 = fields[1].empty();
    if (!version2 && !absl::StrContains(fields[1], "memory")) continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / (version2 ? "" : "memory");
    for (auto group = std::filesystem::path(fields[2]).relative_path();;
         group = group.parent_path()) {
      lower(LeftInCgroup(mount / group, version2), "this process's cgroup");
      if (group.empty()) break;
    }
  }
  return limit;
}

int NearestNodeWithMemory(int node, const std::filesystem::path& root) {
  std::ifstream distances(NodeFolder(root, node) / "distance");
  std::optional<std::pair<int, int>> nearest;  // A node is nearest to itself.
  for (int other = 0, distance = 0; distances >> distance; ++other) {
    const auto total = ReadFigure(NodeFolder(root, other) / "meminfo", "MemTotal:");
    if (total > Bytes() && (!nearest || distance < nearest->first)) nearest = {distance, other};
  }
  return nearest ? nearest->second : node;
}

uint64_t CountHostSharers(const std::filesystem::path& root) {
  glob_t gpus = {};
  glob((root / "dev/nvidia[0-9]*").c_str(), 0, nullptr, &gpus);
  auto sharers = static_cast<int64_t>(gpus.gl_pathc);
  globfree(&gpus);
  if (const char* visible = secure_getenv("CUDA_VISIBLE_DEVICES"))
    sharers = std::min(sharers, 1 + std::ranges::count(std::string_view(visible), ','));
  for (const char* name : {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                           "SLURM_STEP_TASKS_PER_NODE" /* As in "8(x2),4". */}) {
    if (const char* ranks = secure_getenv(name))
      sharers = std::max(sharers, std::strtol(ranks, nullptr, 10));
  }
  return std::max<int64_t>(sharers, 1);
}

bool IsWsl(const std::filesystem::path& root) {
  std::string release;
  std::ifstream(root / "proc/sys/kernel/osrelease") >> release;
  return absl::StrContains(absl::AsciiStrToLower(release), "microsoft");
}

}  // namespace unfrag::internal
