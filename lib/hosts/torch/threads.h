#ifndef UNFRAG_TORCH_ADAPTER_THREADS_H_
#define UNFRAG_TORCH_ADAPTER_THREADS_H_

#include "common.h"
#include "unfrag/internal/spin_lock.h"

namespace unfrag::torch_adapter {

using SpinLock = internal::BasicSpinLock;

// Where the calling thread is in its life. Static and thread-local tensors are freed after the
// thread's other thread-local objects, PyTorch's current streams among them.
class ThisThread {
 public:
  // Call it after asking PyTorch for the current stream. Gives the thread a CUDA context.
  static void Start(DeviceIndex device);
  // Whether PyTorch's current streams are known to exist.
  static bool running() { return stage_ == Stage::kRunning; }
  static bool ending() { return stage_ == Stage::kEnding; }

 private:
  enum class Stage : uint8_t { kNew, kRunning, kEnding };

  static inline constinit thread_local Stage stage_ = Stage::kNew;
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_THREADS_H_
