#include "tests/sim/client.h"

namespace unfrag::sim {
namespace {

using Blocking = Client;

TEST_F(Blocking, TheSettingChoosesWhichVmmCallsWait) {
  CUstream stream = NewStream();
  for (const auto& [setting, waits] :
       {std::pair("vmm_waits=no", 0), {"vmm_waits=yes", 2}, {"vmm_waits=all", 5}}) {
    Configure(setting);
    unfrag_sim_reset_counters();
    const CUdeviceptr address = Reserve(kPage);
    CU(KeepBusy(stream));
    const CUmemGenericAllocationHandle handle = Create();
    CU(KeepBusy(stream));
    CU(cuMemMap(address, kPage, 0, handle, 0));
    CU(KeepBusy(stream));
    CU(cuMemRelease(handle));
    CU(KeepBusy(stream));
    CU(Grant(address, kPage));
    CU(KeepBusy(stream));
    CU(cuMemUnmap(address, kPage));
    EXPECT_EQ(Count("vmm_waits"), waits) << setting;
    EXPECT_EQ(Count("pending_work") == 0, waits > 0) << setting;
  }
}

TEST_F(Blocking, AnUnmapThatHappensToWaitIsStillTooEarly) {
  Configure("vmm_waits=yes");
  const CUdeviceptr address = UsablePages();
  CU(Write(NewStream(), address));
  EXPECT_BREACH(28, CUDA_SUCCESS, cuMemUnmap(address, kPage));
}

TEST_F(Blocking, HeldWorkStopsItsFollowersUntilItIsReleased) {
  CUstream receiver = NewStream();
  CUstream follower = NewStream();
  CUstream unrelated = NewStream();
  CU(unfrag_sim_hold(receiver));
  CU(cuStreamWaitEvent(follower, RecordOn(receiver), 0));
  CU(KeepBusy(unrelated));
  CU(unfrag_sim_advance(follower, 9));
  unfrag_sim_advance_any(1, UINT64_MAX);
  CU(cuStreamQuery(unrelated));
  Configure("lag=none");
  EXPECT_EQ(cuStreamQuery(follower), CUDA_ERROR_NOT_READY);
  unfrag_sim_release_holds();
  CU(cuStreamQuery(follower));
}

TEST_F(Blocking, ToBlockOnHeldWorkInAnyWayIsADeadlock) {
  const CUdeviceptr address = UsablePages();
  CUstream receiver = NewStream();
  CUstream follower = NewStream();
  const auto hold = [&] {
    CU(unfrag_sim_hold(receiver));
    CU(cuStreamWaitEvent(follower, RecordOn(receiver), 0));
  };
  hold();
  CU(cuStreamSynchronize(NewStream()));
  CU(Grant(address, kPage));
  EXPECT_BREACH(97, CUDA_SUCCESS, cuStreamSynchronize(follower));
  hold();
  EXPECT_BREACH(97, CUDA_SUCCESS, cuEventSynchronize(RecordOn(follower)));
  hold();
  EXPECT_BREACH(97, CUDA_SUCCESS, cuCtxSynchronize());
  hold();
  uint32_t pageable = 0;
  EXPECT_BREACH(97, CUDA_SUCCESS, cuMemcpyDtoHAsync(&pageable, address, 4, follower));
  hold();
  Configure("vmm_waits=yes");
  EXPECT_BREACH(97, CUDA_SUCCESS, Grant(address, kPage));
  EXPECT_EQ(Count("deadlocks"), 5);
}

}  // namespace
}  // namespace unfrag::sim
