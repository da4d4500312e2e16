// A bare CUDA client, linked straight to the simulator, for tests that get things wrong on purpose.
#ifndef UNFRAG_TESTS_SIM_CLIENT_H_
#define UNFRAG_TESTS_SIM_CLIENT_H_

#include <cuda.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "unfrag/sim.h"

#define CU(call) EXPECT_EQ(static_cast<CUresult>(call), CUDA_SUCCESS)

// The call must give `code`, and exactly one report, which names `rule`.
#define EXPECT_BREACH(rule, code, call)                            \
  do {                                                             \
    EXPECT_EQ(TakeBrokenRules(), std::vector<int>()) << "earlier"; \
    EXPECT_EQ(static_cast<CUresult>(call), code);                  \
    EXPECT_EQ(TakeBrokenRules(), std::vector<int>({rule}));        \
  } while (false)

namespace unfrag::sim {

inline constexpr size_t kPage = size_t{2} << 20;
inline constexpr size_t kGiB = size_t{1} << 30;
inline constexpr CUresult kInvalid = CUDA_ERROR_INVALID_VALUE;

inline std::vector<int> TakeBrokenRules() {
  std::vector<int> rules;
  while (const char* report = unfrag_sim_report(rules.size())) {
    rules.push_back(std::stoi(report + sizeof("rule")));
  }
  unfrag_sim_clear_reports();
  return rules;
}

// Two devices, with the first one's context current. A report that a test does not take fails it.
class Client : public testing::Test {
 protected:
  Client() {
    unfrag_sim_reset();
    Configure("devices=2");
    CU(cuInit(0));
    for (int device : {0, 1}) CU(cuDevicePrimaryCtxRetain(&contexts_[device], device));
    CU(cuCtxSetCurrent(contexts_[0]));
  }

  ~Client() override {
    EXPECT_STREQ(unfrag_sim_report(0), nullptr);
    unfrag_sim_reset();
    CU(cuCtxSetCurrent(nullptr));
    for (int device : {0, 1}) CU(cuDevicePrimaryCtxRelease(device));
  }

  static void Configure(const char* settings) {
    EXPECT_STREQ(unfrag_sim_configure(settings), nullptr);
  }

  static int64_t Count(const char* name) { return unfrag_sim_counter(name); }

  static CUmemAllocationProp Properties(int device = 0) {
    return {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
            .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  }

  static CUmemGenericAllocationHandle Create(size_t size = kPage,
                                             CUmemAllocationProp properties = Properties()) {
    CUmemGenericAllocationHandle handle = 0;
    CU(cuMemCreate(&handle, size, &properties, 0));
    return handle;
  }

  static CUdeviceptr Reserve(size_t size) {
    CUdeviceptr address = 0;
    CU(cuMemAddressReserve(&address, size, 0, 0, 0));
    return address;
  }

  static CUresult Grant(CUdeviceptr address, size_t size, int device = 0,
                        CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
    const CUmemAccessDesc grant = {{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
    return cuMemSetAccess(address, size, &grant, 1);
  }

  // Maps a handle, accessibly, in a reservation of its own.
  static CUdeviceptr MapAlone(CUmemGenericAllocationHandle handle, size_t size = kPage,
                              int device = 0) {
    const CUdeviceptr address = Reserve(size);
    CU(cuMemMap(address, size, 0, handle, 0));
    CU(Grant(address, size, device));
    return address;
  }

  // One reservation of `count` pages, each mapped to its own handle but not yet accessible.
  static CUdeviceptr MapPages(size_t count) {
    const CUdeviceptr address = Reserve(count * kPage);
    for (size_t i = 0; i < count; ++i) CU(cuMemMap(address + i * kPage, kPage, 0, Create(), 0));
    return address;
  }

  static CUdeviceptr UsablePages(size_t count = 1) {
    const CUdeviceptr address = MapPages(count);
    CU(Grant(address, count * kPage));
    return address;
  }

  static CUstream NewStream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUstream stream = nullptr;
    CU(cuStreamCreate(&stream, flags));
    return stream;
  }

  static CUevent RecordOn(CUstream stream) {
    CUevent event = nullptr;
    CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    CU(cuEventRecord(event, stream));
    return event;
  }

  static CUresult Write(CUstream stream, CUdeviceptr address, size_t size = kPage) {
    return static_cast<CUresult>(unfrag_sim_launch(stream, address, size, UNFRAG_SIM_WRITE));
  }

  static CUresult Read(CUstream stream, CUdeviceptr address, size_t size = kPage) {
    return static_cast<CUresult>(unfrag_sim_launch(stream, address, size, UNFRAG_SIM_READ));
  }

  static CUresult KeepBusy(CUstream stream) { return Read(stream, 0, 0); }

  static uint32_t WordAt(CUdeviceptr address) {
    uint32_t word = 0;
    CU(cuMemcpyDtoH(&word, address, sizeof(word)));
    return word;
  }

  CUcontext contexts_[2] = {};
};

}  // namespace unfrag::sim

#endif  // UNFRAG_TESTS_SIM_CLIENT_H_
