#include "threads.h"

#include <c10/util/ScopeExit.h>

namespace unfrag::torch_adapter {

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
