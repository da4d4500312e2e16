// The doctor, with a second copy of the simulator in the place of a GPU's driver.
#include "lib/tool/doctor/doctor.h"

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <functional>

#include "absl/strings/str_cat.h"
#include "lib/tool/doctor/chunk_life.h"

namespace unfrag::tool {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Doctor : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    std::filesystem::copy_file(Gpu::Open("sim").value()->driver_path(), CopyPath());
  }
  static void TearDownTestSuite() { std::filesystem::remove(CopyPath()); }

  static std::string CopyPath() {
    return absl::StrCat(testing::TempDir(), "/unfrag-other-driver-", getpid(), ".so");
  }

  Doctor() {
    driver_.reset();
    simulator_->simulator()->reset();
  }

  Diagnosis DiagnoseWith(const std::string& settings) {
    EXPECT_EQ(driver_.Configure(settings), absl::OkStatus());
    return Diagnose(*gpu_, simulator_.get(), {});
  }

  // The child loads a copy of its own, since this process has started the others.
  Diagnosis DiagnoseHostChunks(const std::string& settings,
                               void (*hook)(const char*, void*) = nullptr) {
    const std::string path = CopyPath() + ".child";
    std::filesystem::copy_file(CopyPath(), path);
    std::vector<ProbeResult> results = ProbeHostChunks([&] {
      const Simulator driver = Simulator::Bind(dlopen(path.c_str(), RTLD_NOW)).value();
      driver.Configure(settings).IgnoreError();
      driver.set_hook(hook, nullptr);
      return Gpu::OpenDriver(path, 0, Gpu::Controls::kIgnore);
    });
    std::filesystem::remove(path);
    return Diagnose(*gpu_, simulator_.get(), std::move(results));
  }

  template <typename Predicate>
  static std::vector<int> Rules(const std::vector<ProbeResult>& results, Predicate predicate) {
    std::vector<int> rules;
    for (const ProbeResult& result : results) {
      if (std::invoke(predicate, result)) rules.push_back(result.probe->rule);
    }
    return rules;
  }

  static bool IsNotYes(const ProbeResult& result) {
    return result.driver.answer != Finding::Answer::kYes;
  }

  static bool IsNo(const ProbeResult& result) {
    return result.driver.answer == Finding::Answer::kNo;
  }

  void ExpectNothingLeft() {
    for (const char* name :
         {"handles", "mappings", "reservations", "streams", "events", "graphs"}) {
      EXPECT_EQ(driver_.Counter(name), 0U) << name;
    }
  }

  std::unique_ptr<Gpu> simulator_ = Gpu::Open("sim").value();
  std::unique_ptr<Gpu> gpu_ = Gpu::OpenDriver(CopyPath(), 0, Gpu::Controls::kIgnore).value();
  Simulator driver_ = Simulator::Bind(dlopen(CopyPath().c_str(), RTLD_NOW)).value();
};

TEST_F(Doctor, PassesAFullyEquippedDriverAndLeavesNothingBehind) {
  const Diagnosis diagnosis = DiagnoseWith("devices=2,fabric=yes");
  EXPECT_EQ(diagnosis.allocator, absl::OkStatus());
  EXPECT_TRUE(diagnosis.Works());
  EXPECT_THAT(Rules(diagnosis.probes, IsNotYes), IsEmpty());
  EXPECT_THAT(Rules(diagnosis.probes, &ProbeResult::Disagrees), IsEmpty());
  EXPECT_EQ(diagnosis.timings.value().size(), 31U);
  ExpectNothingLeft();
  // The only breaches are the deliberate ones, all of which a driver merely refuses.
  EXPECT_THAT(driver_.Reports(),
              ElementsAre(HasSubstr("rule 17"), HasSubstr("rule 18"), HasSubstr("rule 24"),
                          HasSubstr("rule 27"), HasSubstr("rule 51"), HasSubstr("rule 56")));
}

TEST_F(Doctor, PassesAMachineThatLacksOnlyFeatures) {
  const Diagnosis diagnosis = DiagnoseWith(
      "rdma=refused,fabric=refused,posix_fd=no,max_reservation=8GiB,granularity=4MiB,"
      "driver_version=12000");
  EXPECT_TRUE(diagnosis.Works());
  EXPECT_THAT(Rules(diagnosis.probes, IsNotYes), ElementsAre(11, 12, 25, 39, 59));
  ExpectNothingLeft();
}

TEST_F(Doctor, FailsADeviceWithoutVirtualMemory) {
  for (const char* settings : {"vmm=no", "vmm=refused"}) {
    const Diagnosis diagnosis = DiagnoseWith(settings);
    EXPECT_FALSE(diagnosis.Works());
    EXPECT_FALSE(diagnosis.allocator.ok());
    EXPECT_THAT(Rules(diagnosis.probes, &ProbeResult::Fails), testing::Contains(60));
    ExpectNothingLeft();
  }
}

TEST_F(Doctor, ShowsADifferenceAndFailsOnlyIfItMatters) {
  driver_.fail("cuMemGetAddressRange", 1, 1, CUDA_ERROR_NOT_FOUND, 0);
  Diagnosis diagnosis = DiagnoseWith("");
  EXPECT_TRUE(diagnosis.Works());
  EXPECT_THAT(Rules(diagnosis.probes, &ProbeResult::Disagrees), ElementsAre(36));

  driver_.fail("cuGraphRetainUserObject", 1, 1, CUDA_ERROR_NOT_SUPPORTED, 0);
  diagnosis = DiagnoseWith("");
  EXPECT_FALSE(diagnosis.Works());
  EXPECT_THAT(Rules(diagnosis.probes, &ProbeResult::Fails), ElementsAre(57));
  ExpectNothingLeft();
}

// An H100 accepted these two, and confirmed every other assumption.
TEST_F(Doctor, ExpectsACardToBeLenientWhereTheH100Was) {
  std::vector<int> lenient;
  for (const std::span<const Probe> probes : {MemoryProbes(), StreamProbes(), HostChunkProbes()}) {
    for (const Probe& probe : probes) {
      const ProbeResult result = {&probe, Finding::Whether(false), Finding::Whether(true)};
      if (probe.role == Probe::Role::kAssumed && !result.Disagrees()) lenient.push_back(probe.rule);
    }
  }
  EXPECT_THAT(lenient, ElementsAre(27, 75));
}

TEST_F(Doctor, NamesEachCallThatWaitsForAKernel) {
  for (const auto& [settings, rules] :
       {std::pair("vmm_waits=yes", std::vector{28, 29}), {"vmm_waits=all", {28, 28, 29, 29, 29}}}) {
    const Diagnosis diagnosis = DiagnoseWith(std::string("devices=2,fabric=yes,") + settings);
    EXPECT_TRUE(diagnosis.Works());
    EXPECT_EQ(Rules(diagnosis.probes, &ProbeResult::Disagrees), rules);
    EXPECT_THAT(Rules(diagnosis.probes, IsNotYes), testing::Contains(22));
  }
}

TEST_F(Doctor, TimesChunksWithTheAllocatorsFlagsAsFarAsTheyWork) {
  CUmemAllocationProp properties = AllocatorProperties(*gpu_);
  EXPECT_EQ(properties.requestedHandleTypes, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  EXPECT_EQ(properties.allocFlags.gpuDirectRDMACapable, 1);
  EXPECT_TRUE(DiagnoseWith("rdma=refused").timings.ok());
  properties = AllocatorProperties(*gpu_);
  EXPECT_EQ(properties.requestedHandleTypes, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  EXPECT_EQ(properties.allocFlags.gpuDirectRDMACapable, 0);
}

TEST_F(Doctor, ProbesHostChunksAndPassesAMachineWithoutThem) {
  Diagnosis diagnosis = DiagnoseHostChunks("numa_nodes=0");
  EXPECT_THAT(Rules(diagnosis.host_chunks, IsNotYes), ElementsAre(68, 74, 82)) << "the kernels";
  EXPECT_THAT(Rules(diagnosis.host_chunks, IsNo), IsEmpty());

  diagnosis = DiagnoseHostChunks("host_chunks=refused");
  EXPECT_TRUE(diagnosis.Works());
  EXPECT_THAT(Rules(diagnosis.host_chunks, IsNo), ElementsAre(69));
  EXPECT_THAT(Rules(diagnosis.host_chunks, &ProbeResult::Disagrees), IsEmpty());
}

TEST_F(Doctor, SurvivesADriverThatCrashesOnHostChunks) {
  const Diagnosis diagnosis = DiagnoseHostChunks("", [](const char* function, void*) {
    if (std::string(function) == "cuMemcpyHtoDAsync") std::raise(SIGSEGV);
  });
  EXPECT_TRUE(diagnosis.Works());
  EXPECT_THAT(Rules(diagnosis.host_chunks, IsNo), ElementsAre(79));
  EXPECT_THAT(Rules(diagnosis.host_chunks, std::not_fn(IsNotYes)), ElementsAre(67, 69, 71, 77, 78));
}

}  // namespace
}  // namespace unfrag::tool
