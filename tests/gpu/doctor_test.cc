// The doctor, with a second copy of the simulator in the place of a GPU's driver.
#include "lib/tool/doctor/doctor.h"

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <functional>

#include "absl/strings/str_cat.h"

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
    return Diagnose(*gpu_, simulator_.get());
  }

  template <typename Predicate>
  static std::vector<int> Rules(const Diagnosis& diagnosis, Predicate predicate) {
    std::vector<int> rules;
    for (const ProbeResult& result : diagnosis.probes) {
      if (std::invoke(predicate, result)) rules.push_back(result.probe->rule);
    }
    return rules;
  }

  static bool IsNotYes(const ProbeResult& result) {
    return result.driver.answer != Finding::Answer::kYes;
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
  EXPECT_THAT(Rules(diagnosis, IsNotYes), IsEmpty());
  EXPECT_THAT(Rules(diagnosis, &ProbeResult::Disagrees), IsEmpty());
  EXPECT_EQ(diagnosis.timings.value().size(), 15U);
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
  EXPECT_THAT(Rules(diagnosis, IsNotYes), ElementsAre(11, 12, 25, 39, 59));
  ExpectNothingLeft();
}

TEST_F(Doctor, FailsADeviceWithoutVirtualMemory) {
  for (const char* settings : {"vmm=no", "vmm=refused"}) {
    const Diagnosis diagnosis = DiagnoseWith(settings);
    EXPECT_FALSE(diagnosis.Works());
    EXPECT_FALSE(diagnosis.allocator.ok());
    EXPECT_THAT(Rules(diagnosis, &ProbeResult::Fails), testing::Contains(60));
    ExpectNothingLeft();
  }
}

TEST_F(Doctor, ShowsADifferenceAndFailsOnlyIfItMatters) {
  driver_.fail("cuMemGetAddressRange", 1, 1, CUDA_ERROR_NOT_FOUND, 0);
  Diagnosis diagnosis = DiagnoseWith("");
  EXPECT_TRUE(diagnosis.Works());
  EXPECT_THAT(Rules(diagnosis, &ProbeResult::Disagrees), ElementsAre(36));

  driver_.fail("cuGraphRetainUserObject", 1, 1, CUDA_ERROR_NOT_SUPPORTED, 0);
  diagnosis = DiagnoseWith("");
  EXPECT_FALSE(diagnosis.Works());
  EXPECT_THAT(Rules(diagnosis, &ProbeResult::Fails), ElementsAre(57));
  ExpectNothingLeft();
}

}  // namespace
}  // namespace unfrag::tool
