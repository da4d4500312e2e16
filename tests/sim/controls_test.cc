#include <cstdlib>
#include <future>
#include <thread>

#include "tests/sim/client.h"

namespace unfrag::sim {
namespace {

using Controls = Client;

size_t DeviceCapacity() {
  size_t total = 0;
  CU(cuDeviceTotalMem(&total, 0));
  return total;
}

TEST_F(Controls, SizesAreReadAsPeopleTypeThem) {
  for (const char* text : {"capacity=24GiB", " Capacity = 24 gb ,", "capacity=25769803776",
                           "capacity=24G", "capacity=0.0234375TiB"}) {
    Configure("capacity=0");
    Configure(text);
    EXPECT_EQ(DeviceCapacity(), 24 * kGiB) << text;
  }
}

TEST_F(Controls, ABadSettingIsNamedAndChangesNothing) {
  for (const std::string bad :
       {"capasity=1", "capacity", "capacity=-1", "capacity=nan", "capacity=1e30", "devices=17",
        "granularity=3MiB", "lag=some", "vmm=maybe", "peers=refused"}) {
    const char* error = unfrag_sim_configure(("capacity=1GiB," + bad).c_str());
    ASSERT_NE(error, nullptr) << bad;
    EXPECT_NE(std::string(error).find(bad.substr(0, bad.find('='))), std::string::npos) << error;
    EXPECT_EQ(DeviceCapacity(), 80 * kGiB);
  }
}

TEST_F(Controls, TheEnvironmentConfiguresAnUnmodifiedProgram) {
  setenv("UNFRAG_SIM", "capacity=3GiB", 1);
  unfrag_sim_reset();
  EXPECT_EQ(DeviceCapacity(), 3 * kGiB);
  setenv("UNFRAG_SIM", "capacity=lots", 1);
  testing::internal::CaptureStderr();
  unfrag_sim_reset();
  EXPECT_NE(testing::internal::GetCapturedStderr().find("lots"), std::string::npos);
  EXPECT_EQ(cuInit(0), kInvalid);
  unsetenv("UNFRAG_SIM");
}

TEST_F(Controls, CountersCountHandlesCallsAndWaits) {
  unfrag_sim_reset_counters();
  CU(cuMemUnmap(UsablePages(3), 3 * kPage));
  for (const char* name : {"create", "map", "access", "unmap"}) EXPECT_EQ(Count(name), 3) << name;
  EXPECT_EQ(Count("cuMemUnmap"), 1);
  EXPECT_EQ(Count("calls"), 9);
  EXPECT_EQ(Count("reserved_bytes"), 3 * kPage);

  CUevent event = RecordOn(nullptr);
  CU(cuStreamWaitEvent(nullptr, event, 0));
  CU(cuEventSynchronize(event));
  CU(cuStreamSynchronize(nullptr));
  CU(cuCtxSynchronize());
  unfrag_sim_drain();
  EXPECT_EQ(Count("host_waits"), 3);
  EXPECT_EQ(Count("context_waits"), 1);
  EXPECT_EQ(Count("stream_waits"), 1);
  for (const char* name : {"waits", "cuNothing", "physical_bytes.2"}) EXPECT_EQ(Count(name), -1);
}

TEST_F(Controls, TheChosenCallsFailAndPausedOnesDoNotCount) {
  EXPECT_EQ(unfrag_sim_fail("cuMemMapp", 1, 1, CUDA_ERROR_UNKNOWN, 0), kInvalid);
  CU(unfrag_sim_fail("cuCtxSynchronize", 2, 2, CUDA_ERROR_UNKNOWN, 0));
  CU(cuCtxSynchronize());
  CU(cuStreamQuery(nullptr));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_UNKNOWN);
  unfrag_sim_pause();
  CU(cuCtxSynchronize());
  unfrag_sim_resume();
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_UNKNOWN);
  CU(cuCtxSynchronize());
  EXPECT_EQ(Count("failures"), 2);
  EXPECT_EQ(Count("host_waits"), 2);

  CU(unfrag_sim_fail(nullptr, 1, UNFRAG_SIM_FOREVER, CUDA_ERROR_OUT_OF_MEMORY, 0));
  EXPECT_EQ(cuStreamQuery(nullptr), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_OUT_OF_MEMORY);
  unfrag_sim_clear_failures();
  CU(cuCtxSynchronize());
}

TEST_F(Controls, AFailureCanStopPartWayThroughARange) {
  const CUdeviceptr address = MapPages(5);
  CU(unfrag_sim_fail(nullptr, 1, 1, CUDA_ERROR_UNKNOWN, UNFRAG_SIM_PARTIAL));
  EXPECT_EQ(Grant(address, 5 * kPage), CUDA_ERROR_UNKNOWN);
  WordAt(address + kPage);
  EXPECT_BREACH(34, kInvalid, cuMemsetD8(address + 2 * kPage, 0, 1));

  CU(unfrag_sim_fail("cuMemUnmap", 1, 1, CUDA_ERROR_UNKNOWN, 0));
  CU(unfrag_sim_fail("cuMemUnmap", 2, 1, CUDA_ERROR_UNKNOWN, UNFRAG_SIM_PARTIAL));
  for (const int left : {5, 3}) {
    EXPECT_EQ(cuMemUnmap(address, 5 * kPage), CUDA_ERROR_UNKNOWN);
    EXPECT_EQ(Count("mappings"), left);
  }
  EXPECT_EQ(unfrag_sim_physical_address(address), 0U);
}

TEST_F(Controls, AHookHoldsOneCallWhileOthersGoOn) {
  struct Gate {
    std::promise<void> entered, opened;
  } gate;
  unfrag_sim_set_hook(
      [](const char* function, void* user) {
        if (std::string(function) != "cuMemCreate") return;
        static_cast<Gate*>(user)->entered.set_value();
        static_cast<Gate*>(user)->opened.get_future().wait();
      },
      &gate);
  std::thread creator([] { Create(); });
  gate.entered.get_future().wait();
  Reserve(kPage);
  EXPECT_EQ(Count("handles"), 0);
  gate.opened.set_value();
  creator.join();
  EXPECT_EQ(Count("handles"), 1);
}

TEST_F(Controls, AdvancingEndsWorkPieceByPieceWithWhatItWaitsFor) {
  CUstream first = NewStream();
  CUstream second = NewStream();
  CU(KeepBusy(first));
  CUevent early = RecordOn(first);
  CU(KeepBusy(first));
  CU(cuStreamWaitEvent(second, early, 0));
  CU(unfrag_sim_advance(second, 1));
  CU(cuEventQuery(early));
  EXPECT_EQ(cuStreamQuery(first), CUDA_ERROR_NOT_READY);
  unfrag_sim_advance_any(1, 1);
  CU(cuStreamQuery(first));
  EXPECT_EQ(Count("host_waits"), 0);
}

}  // namespace
}  // namespace unfrag::sim
