#include "lib/core/base/host_limits.h"

#include <fstream>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace unfrag::internal {

HostLimit ReadHostLimit(int node, const std::filesystem::path& root) {
  HostLimit limit;
  const auto lower = [&](std::istream& number, uint64_t unit, const std::string& source) {
    uint64_t count = 0;
    if (number >> count && Bytes(count * unit) < limit.bytes) limit = {Bytes(count * unit), source};
  };
  const auto lower_to_total = [&](const std::string& path, const std::string& source) {
    std::ifstream file(root / path);
    for (std::string word; file >> word && word != "MemTotal:";) {
    }
    lower(file, 1024, source);
  };
  lower_to_total("proc/meminfo", "this machine");
  lower_to_total(absl::StrCat("sys/devices/system/node/node", node, "/meminfo"),
                 absl::StrCat("NUMA node ", node));

  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const bool version2 = fields[1].empty();
    if (!version2 && !absl::StrContains(fields[1], "memory")) continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / (version2 ? "" : "memory");
    for (auto group = std::filesystem::path(fields[2]).relative_path();;
         group = group.parent_path()) {
      std::ifstream file(mount / group / (version2 ? "memory.max" : "memory.limit_in_bytes"));
      lower(file, 1, "this process's cgroup");
      if (group.empty()) break;
    }
  }
  return limit;
}

bool IsWsl(const std::filesystem::path& root) {
  std::string release;
  std::ifstream(root / "proc/sys/kernel/osrelease") >> release;
  return absl::StrContains(absl::AsciiStrToLower(release), "microsoft");
}

}  // namespace unfrag::internal
