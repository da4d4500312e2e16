#ifndef UNFRAG_LIB_TOOL_DOCTOR_KERNELS_H_
#define UNFRAG_LIB_TOOL_DOCTOR_KERNELS_H_

#include <cuda.h>

#include <chrono>
#include <cstdint>

#include "absl/status/status.h"
#include "lib/tool/doctor/rig.h"

namespace unfrag::tool {

// One entry of kernels.ptx. A driver may lack its compiler, so a failure to load spares the rig.
class PtxKernel {
 public:
  static constexpr uint32_t kBlockThreads = 256;

  PtxKernel(Rig& rig, const char* name);

  const absl::Status& status() const { return status_; }
  // `threads` is under kBlockThreads, or a multiple of it.
  void Launch(uint32_t threads, CUdeviceptr address, uint32_t number, CUstream stream) const;

 private:
  Rig& rig_;
  CUfunction function_ = nullptr;
  absl::Status status_;
};

// A kernel that runs until it is stopped, to tell whether a call waits for running kernels. Its
// timeout ends such a wait. On the simulator, pending work stands in for it.
class Spinner {
 public:
  static constexpr std::chrono::milliseconds kTimeout{200};

  Spinner(Rig& rig, CUstream stream);
  Spinner(const Spinner&) = delete;
  Spinner& operator=(const Spinner&) = delete;
  ~Spinner() { Stop(); }

  // Returns once the kernel runs, or with the reason why it does not.
  absl::Status Start();
  bool IsRunning() const;
  void Stop();

 private:
  struct Signals {
    uint32_t running;
    uint32_t stop;
  };

  Rig& rig_;
  CUstream stream_;
  PtxKernel kernel_;
  volatile Signals* signals_ = nullptr;  // Pinned, so the kernel sees them too.
};

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_DOCTOR_KERNELS_H_
