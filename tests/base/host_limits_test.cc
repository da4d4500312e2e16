#include "lib/core/base/host_limits.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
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

TEST_F(HostLimitsTest, TheLeastThatMachineNodeAndCgroupsHaveLeftBinds) {
  Write("proc/meminfo", "MemTotal: 99999999 kB\nMemFree: 1 kB\nMemAvailable:  8388608 kB\n");
  EXPECT_EQ(ReadHostLimit(1, root_).bytes, MiB(8192));
  Write("sys/devices/system/node/node1/meminfo",
        "Node 1 MemTotal: 99999999 kB\nNode 1 MemFree: 4194304 kB\n"
        "Node 1 Active(file): 1048576 kB\nNode 1 Inactive(file): 1048576 kB\n");
  EXPECT_EQ(ReadHostLimit(1, root_).source, "NUMA node 1");
  EXPECT_EQ(ReadHostLimit(1, root_).bytes, MiB(6144));

  Write("proc/self/cgroup", "4:memory:/old\n0::/job/step\n");
  Write("sys/fs/cgroup/job/step/memory.max", "max\n");
  Write("sys/fs/cgroup/job/memory.max", "5368709120\n");
  Write("sys/fs/cgroup/job/memory.current", "2147483648\n");
  EXPECT_EQ(ReadHostLimit(1, root_).bytes, MiB(3072));
  Write("sys/fs/cgroup/job/memory.stat", "anon 5\ninactive_file 1073741824\nactive_file 0\n");
  EXPECT_EQ(ReadHostLimit(1, root_).bytes, MiB(4096));
  Write("sys/fs/cgroup/job/step/memory.high", "2147483648\n");
  EXPECT_EQ(ReadHostLimit(1, root_).bytes, MiB(2048));
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1073741824\n");
  EXPECT_EQ(ReadHostLimit(1, root_).bytes, MiB(1024));
  Write("sys/fs/cgroup/memory/memory.usage_in_bytes", "2147483648\n");
  EXPECT_EQ(ReadHostLimit(1, root_).bytes, Bytes());
}

TEST_F(HostLimitsTest, ANodeWithNoMemoryStandsForTheNearestThatHasSome) {
  Write("sys/devices/system/node/node0/meminfo", "Node 0 MemTotal: 8 kB\nNode 0 MemFree: 1 kB\n");
  Write("sys/devices/system/node/node1/meminfo", "Node 1 MemTotal: 0 kB\nNode 1 MemFree: 0 kB\n");
  Write("sys/devices/system/node/node2/meminfo", "Node 2 MemTotal: 8 kB\nNode 2 MemFree: 2 kB\n");
  Write("sys/devices/system/node/node0/distance", "10 32 32\n");
  Write("sys/devices/system/node/node1/distance", "32 10 12\n");
  EXPECT_EQ(NearestNodeWithMemory(0, root_), 0);
  EXPECT_EQ(NearestNodeWithMemory(1, root_), 2);
  EXPECT_EQ(ReadHostLimit(1, root_).bytes, Bytes(2048));
}

TEST_F(HostLimitsTest, EachRankOrVisibleGpuTakesAShare) {
  const auto with = [&](const char* name, const char* value) {
    unsetenv("CUDA_VISIBLE_DEVICES");
    setenv(name, value, 1);
    const auto sharers = static_cast<int>(CountHostSharers(root_));
    unsetenv(name);
    return sharers;
  };
  EXPECT_EQ(with("LOCAL_WORLD_SIZE", "-3"), 1);
  for (const char* path : {"dev/nvidia0", "dev/nvidia1", "dev/nvidia12", "dev/nvidiactl"})
    Write(path, "");
  EXPECT_EQ(with("LOCAL_WORLD_SIZE", "many"), 3);
  EXPECT_EQ(with("CUDA_VISIBLE_DEVICES", "0,2"), 2);
  EXPECT_EQ(with("LOCAL_WORLD_SIZE", "8"), 8);
  EXPECT_EQ(with("SLURM_STEP_TASKS_PER_NODE", "4(x2),3"), 4);
}

TEST_F(HostLimitsTest, WslIsKnownByItsKernel) {
  Write("proc/sys/kernel/osrelease", "6.8.0-45-generic\n");
  EXPECT_FALSE(IsWsl(root_));
  Write("proc/sys/kernel/osrelease", "5.15.153.1-microsoft-standard-WSL2\n");
  EXPECT_TRUE(IsWsl(root_));
}

}  // namespace
}  // namespace unfrag::internal
