#include "threads.h"

#include <c10/util/ScopeExit.h>

#include <chrono>
#include <thread>

namespace unfrag::torch_adapter {

[[gnu::noinline]] void SpinLock::Contend() {
  constexpr int kSpins = 4096;
  do {
    for (int spin = 0; held_.load(std::memory_order_relaxed); ++spin) {
      // The holder may have been descheduled.
      if (spin >= kSpins) std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  } while (held_.exchange(true, std::memory_order_acquire));
}

void ThisThread::Start(DeviceIndex device) {
  if (stage_ != Stage::kNew) return;
  // Libraries make a tensor and then call the driver, trusting cudaMalloc to have bound a context.
  CUcontext context = nullptr;
  if (UNFRAG_DRIVER_FUNCTION(cuCtxGetCurrent)(&context) != CUDA_SUCCESS || context == nullptr) {
    C10_CUDA_CHECK(c10::cuda::SetDevice(device, /*force=*/true));
  }
  // Made after PyTorch's streams, so destroyed before them.
  thread_local const auto at_exit = c10::make_scope_exit([] { stage_ = Stage::kEnding; });
  stage_ = Stage::kRunning;
}

}  // namespace unfrag::torch_adapter
