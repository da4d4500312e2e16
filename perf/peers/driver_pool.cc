#include "perf/peers/driver_pool.h"

#include <stdexcept>

#include "lib/core/base/status.h"

namespace unfrag::tool {
namespace {

class DriverPool final : public Peer {
 public:
  DriverPool(const Gpu& gpu, CUmemoryPool pool) : gpu_(gpu), pool_(pool) {}

  void* Allocate(size_t bytes, CUstream stream) override {
    CUdeviceptr block = 0;
    const CUresult result = UNFRAG_CUDA(gpu_, cuMemAllocAsync)(&block, bytes, stream);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    Expect(result, "cuMemAllocAsync");
    return reinterpret_cast<void*>(block);
  }

  void Free(void* block, size_t, CUstream stream) override {
    Expect(UNFRAG_CUDA(gpu_, cuMemFreeAsync)(reinterpret_cast<CUdeviceptr>(block), stream),
           "cuMemFreeAsync");
  }

  void Trim() override {
    if (const absl::Status done = gpu_.Synchronize(); !done.ok()) {
      throw std::runtime_error(done.ToString());
    }
    Expect(UNFRAG_CUDA(gpu_, cuMemPoolTrimTo)(pool_, 0), "cuMemPoolTrimTo");
  }

  std::string Version() const override {
    int version = 0;
    Expect(UNFRAG_CUDA(gpu_, cuDriverGetVersion)(&version), "cuDriverGetVersion");
    return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
  }

 private:
  void Expect(CUresult result, const char* call) const {
    if (result != CUDA_SUCCESS) throw std::runtime_error(gpu_.Check(result, call).ToString());
  }

  const Gpu& gpu_;
  CUmemoryPool pool_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Peer>> MakeDriverPool(const Gpu& gpu) {
  const auto get_pool = UNFRAG_CUDA(gpu, cuDeviceGetDefaultMemPool);
  if (get_pool == nullptr) return absl::UnavailableError("the driver has no memory pools");
  CUdevice device = 0;
  UNFRAG_TRY(gpu.Check(UNFRAG_CUDA(gpu, cuDeviceGet)(&device, gpu.ordinal()), "cuDeviceGet"));
  CUmemoryPool pool = nullptr;
  UNFRAG_TRY(gpu.Check(get_pool(&pool, device), "cuDeviceGetDefaultMemPool"));
  cuuint64_t keep = UINT64_MAX;
  UNFRAG_TRY(gpu.Check(
      UNFRAG_CUDA(gpu, cuMemPoolSetAttribute)(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep),
      "cuMemPoolSetAttribute"));
  return std::make_unique<DriverPool>(gpu, pool);
}

}  // namespace unfrag::tool
