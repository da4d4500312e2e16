#include "lib/tool/doctor/kernels.h"

#include <algorithm>
#include <thread>

#include "lib/tool/embedded.h"

namespace unfrag::tool {
namespace {

// Found even where the simulator is made to pass for a GPU's driver. Null on a GPU.
auto StandInLauncher(const Rig& rig) { return UNFRAG_CUDA(rig.gpu(), unfrag_sim_launch); }

}  // namespace

PtxKernel::PtxKernel(Rig& rig, const char* name) : rig_(rig) {
  if (StandInLauncher(rig) != nullptr) {
    status_ = absl::UnimplementedError("the simulator runs no kernels");
    return;
  }
  CUmodule module = nullptr;
  const std::string text(kDoctorPtx);
  status_ = rig.gpu().Check(UNFRAG_ATTEMPT(rig, cuModuleLoadData, &module, text.c_str()),
                            "cuModuleLoadData");
  if (!status_.ok()) return;
  rig.AtEnd([&rig, module] { UNFRAG_ATTEMPT(rig, cuModuleUnload, module); });
  status_ = rig.gpu().Check(UNFRAG_ATTEMPT(rig, cuModuleGetFunction, &function_, module, name),
                            "cuModuleGetFunction");
}

void PtxKernel::Launch(uint32_t threads, CUdeviceptr address, uint32_t number,
                       CUstream stream) const {
  const uint32_t width = std::min(threads, kBlockThreads);
  void* arguments[] = {&address, &number};
  UNFRAG_REQUIRE(rig_, cuLaunchKernel, function_, threads / width, 1, 1, width, 1, 1, 0, stream,
                 arguments, nullptr);
}

Spinner::Spinner(Rig& rig, CUstream stream) : rig_(rig), stream_(stream), kernel_(rig, "spin") {
  void* memory = nullptr;
  if (kernel_.status().ok() &&
      UNFRAG_REQUIRE(rig, cuMemHostAlloc, &memory, sizeof(Signals), CU_MEMHOSTALLOC_DEVICEMAP)) {
    rig.AtEnd([&rig, memory] { UNFRAG_ATTEMPT(rig, cuMemFreeHost, memory); });
    signals_ = static_cast<Signals*>(memory);
  }
}

absl::Status Spinner::Start() {
  if (!rig_.status().ok()) return rig_.status();
  if (const auto launch = StandInLauncher(rig_)) {
    rig_.Require(static_cast<CUresult>(launch(stream_, 0, 0, 0)), "a stand-in kernel");
  } else if (signals_ == nullptr) {
    return kernel_.status();
  } else {
    signals_->running = 0;
    signals_->stop = 0;
    kernel_.Launch(1, reinterpret_cast<CUdeviceptr>(signals_),
                   std::chrono::nanoseconds(kTimeout).count(), stream_);
    while (signals_->running == 0 && rig_.IsBusy(stream_)) std::this_thread::yield();
  }
  return IsRunning() ? absl::OkStatus() : absl::AbortedError("the kernel ended too soon");
}

bool Spinner::IsRunning() const {
  return signals_ != nullptr ? signals_->running != 0 : rig_.IsBusy(stream_);
}

void Spinner::Stop() {
  if (signals_ != nullptr) signals_->stop = 1;
  rig_.Await(stream_);
}

}  // namespace unfrag::tool
