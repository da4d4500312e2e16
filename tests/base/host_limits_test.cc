#include "lib/core/base/host_limits.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace unfrag::internal {
namespace {

class HostLimitsTest : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }
  void Write(const char* path, const char* text) {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }

  const std::filesystem::path root_ = testing::TempDir() + "unfrag-host" + std::to_string(getpid());
};

TEST_F(HostLimitsTest, TheLeastOfMachineNodeAndCgroupsBinds) {
  Write("proc/meminfo", "MemTotal:  8388608 kB\nMemFree: 1 kB\n");
  EXPECT_EQ(ReadHostLimit(1, root_).bytes, MiB(8192));
  Write("sys/devices/system/node/node1/meminfo", "Node 1 MemTotal:  4194304 kB\n");
  EXPECT_EQ(ReadHostLimit(1, root_).source, "NUMA node 1");
  Write("proc/self/cgroup", "4:memory:/old\n0::/job/step\n");
  Write("sys/fs/cgroup/job/step/memory.max", "max\n");
  Write("sys/fs/cgroup/job/memory.max", "2147483648\n");
  EXPECT_EQ(ReadHostLimit(1, root_).bytes, MiB(2048));
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1073741824\n");
  EXPECT_EQ(ReadHostLimit(1, root_).bytes, MiB(1024));
}

TEST_F(HostLimitsTest, WslIsKnownByItsKernel) {
  Write("proc/sys/kernel/osrelease", "6.8.0-45-generic\n");
  EXPECT_FALSE(IsWsl(root_));
  Write("proc/sys/kernel/osrelease", "5.15.153.1-microsoft-standard-WSL2\n");
  EXPECT_TRUE(IsWsl(root_));
}

}  // namespace
}  // namespace unfrag::internal
