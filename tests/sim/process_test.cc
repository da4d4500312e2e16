#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "lib/sim/machine/functions.h"
#include "tests/sim/client.h"

namespace unfrag::sim {
namespace {

class Process : public Client {
 protected:
  static void* Lookup(const char* name, int version, cuuint64_t flags = 0) {
    void* function = nullptr;
    CU(cuGetProcAddress(name, &function, version, flags, nullptr));
    return function;
  }

  static void* Symbol(const char* name) { return dlsym(RTLD_DEFAULT, name); }
};

TEST(BeforeInit, OnlyStartUpCallsWork) {
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const auto probe = [] {
    int value = 0;
    const bool refused = cuDeviceGetCount(&value) == CUDA_ERROR_NOT_INITIALIZED;
    _exit(refused && cuDriverGetVersion(&value) == CUDA_SUCCESS ? 0 : 1);
  };
  EXPECT_EXIT(probe(), testing::ExitedWithCode(0), "");
}

TEST_F(Process, VmmNeedsNoContextButMostElseDoes) {
  CU(cuCtxSetCurrent(nullptr));
  const CUdeviceptr address = UsablePages();
  size_t size = 0;
  CUstream stream = nullptr;
  CUevent event = nullptr;
  constexpr CUresult kNoContext = CUDA_ERROR_INVALID_CONTEXT;
  EXPECT_BREACH(43, kNoContext, cuMemGetInfo(&size, &size));
  EXPECT_BREACH(43, kNoContext, cuMemsetD8(address, 0, 1));
  EXPECT_BREACH(43, kNoContext, cuStreamCreate(&stream, 0));
  EXPECT_BREACH(43, kNoContext, cuEventCreate(&event, 0));
  EXPECT_BREACH(43, kNoContext, cuStreamQuery(nullptr));
  EXPECT_BREACH(43, kNoContext, cuCtxPopCurrent(nullptr));
}

TEST_F(Process, TheLastReleaseDestroysStreamsAndEventsButNotVmmMemory) {
  const CUdeviceptr address = UsablePages();
  CUstream stream = NewStream();
  CU(cuMemsetD32Async(address, 9, 1, stream));
  CUevent event = RecordOn(stream);
  CU(cuDevicePrimaryCtxRelease(0));
  EXPECT_BREACH(44, CUDA_ERROR_CONTEXT_IS_DESTROYED, cuCtxSynchronize());
  CU(cuDevicePrimaryCtxRetain(&contexts_[0], 0));
  EXPECT_BREACH(44, CUDA_ERROR_CONTEXT_IS_DESTROYED, cuStreamQuery(stream));
  EXPECT_BREACH(44, CUDA_ERROR_CONTEXT_IS_DESTROYED, cuEventQuery(event));
  EXPECT_EQ(WordAt(address), 9U);
}

TEST_F(Process, AChildCannotUseTheDriverEvenIfForkedMidCall) {
  std::atomic<bool> stop = false;
  std::thread busy([&] {
    for (int count = 0; !stop;) cuDeviceGetCount(&count);
  });
  for (int round = 0; round < 10; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      _exit(cuInit(0) == CUDA_ERROR_NOT_INITIALIZED && cuMemRelease(1) == cuInit(0) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  stop = true;
  busy.join();
}

TEST_F(Process, CallsFailQuietlyAfterShutdown) {
  const CUmemGenericAllocationHandle handle = Create();
  unfrag_sim_shutdown();
  EXPECT_EQ(cuMemRelease(handle), CUDA_ERROR_DEINITIALIZED);
  const char* name = nullptr;
  CU(cuGetErrorName(CUDA_ERROR_DEINITIALIZED, &name));
  EXPECT_STREQ(name, "CUDA_ERROR_DEINITIALIZED");
}

TEST_F(Process, ABareSymbolIsTheOldVersion) {
  const auto bare = reinterpret_cast<CUresult (*)()>(Symbol("cuMemGetInfo"));
  EXPECT_BREACH(62, CUDA_ERROR_NOT_SUPPORTED, bare());
}

TEST_F(Process, LookupGivesTheVersionAskedFor) {
  for (const FunctionInfo& function : kFunctions) {
    EXPECT_NE(Lookup(function.name, 13000), nullptr) << function.name;
  }
  EXPECT_EQ(Lookup("cuMemGetInfo", 12000), Symbol("cuMemGetInfo_v2"));
  EXPECT_EQ(Lookup("cuCtxSynchronize", 12080), Symbol("cuCtxSynchronize"));
  EXPECT_EQ(Lookup("cuCtxSynchronize", 13000), Symbol("cuCtxSynchronize_v2"));
  EXPECT_EQ(Lookup("cuStreamGetCaptureInfo", 12020), Symbol("cuStreamGetCaptureInfo_v2"));
  EXPECT_EQ(Lookup("cuStreamGetCaptureInfo", 12030), Symbol("cuStreamGetCaptureInfo_v3"));
  EXPECT_EQ(Lookup("cuStreamGetDevice", 12070), nullptr);
  EXPECT_EQ(Lookup("cuMemGetInfo_v2", 12000), nullptr);
  Configure("driver_version=12040");
  void* function = nullptr;
  EXPECT_EQ(cuGetProcAddress("cuMemMap", &function, 12050, 0, nullptr), kInvalid);
}

TEST_F(Process, PerThreadSymbolsReadStreamZeroDifferently) {
  const auto get_id = reinterpret_cast<decltype(&cuStreamGetId)>(
      Lookup("cuStreamGetId", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
  unsigned long long zero = 0;
  unsigned long long per_thread = 0;
  CU(get_id(nullptr, &zero));
  CU(cuStreamGetId(CU_STREAM_PER_THREAD, &per_thread));
  EXPECT_EQ(zero, per_thread);
  CU(cuStreamGetId(nullptr, &zero));
  EXPECT_NE(zero, per_thread);
}

TEST_F(Process, ThreadsCanWorkAtOnce) {
  std::vector<std::thread> threads(4);
  for (uint32_t id = 0; id < threads.size(); ++id) {
    threads[id] = std::thread([&, id] {
      CU(cuCtxSetCurrent(contexts_[0]));
      for (int round = 0; round < 100; ++round) {
        const CUmemGenericAllocationHandle handle = Create();
        const CUdeviceptr address = MapAlone(handle);
        CU(cuMemsetD32Async(address, id, 1, CU_STREAM_PER_THREAD));
        EXPECT_EQ(WordAt(address), id);
        CU(cuMemUnmap(address, kPage));
        CU(cuMemRelease(handle));
        CU(cuMemAddressFree(address, kPage));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(Count("handles") + Count("mappings") + Count("reservations"), 0);
}

}  // namespace
}  // namespace unfrag::sim
