#ifndef UNFRAG_LIB_SIM_WORK_CONTEXTS_H_
#define UNFRAG_LIB_SIM_WORK_CONTEXTS_H_

#include <cuda.h>

#include <array>
#include <cstdint>

#include "lib/sim/base/ledger.h"
#include "lib/sim/base/thread_state.h"

namespace unfrag::sim {

// One primary context for each device, and each thread's stack of them (rules 43, 44).
class Contexts {
 public:
  using References = std::array<uint64_t, kMaxDevices>;

  // The references belong to the process, so that they outlast a reset.
  Contexts(Ledger& ledger, References& references) : ledger_(ledger), references_(references) {}

  static CUcontext Handle(int device) {
    return reinterpret_cast<CUcontext>(kFirstHandle + kHandleStep * device);
  }

  static CUcontext CurrentHandle() {
    const ThreadState& thread = ThisThread();
    return thread.context_count == 0 ? nullptr : Handle(thread.contexts[thread.context_count - 1]);
  }

  CUresult Find(CUcontext context, int& device) {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(context) - kFirstHandle;
    if (offset % kHandleStep != 0 || offset / kHandleStep >= kMaxDevices) {
      return ledger_.Breach(43, "no context, or not a valid one", CUDA_ERROR_INVALID_CONTEXT);
    }
    device = static_cast<int>(offset / kHandleStep);
    if (references_[device] > 0) return CUDA_SUCCESS;
    return ledger_.Breach(44, "the context has been released", CUDA_ERROR_CONTEXT_IS_DESTROYED);
  }

  CUresult Current(int& device) { return Find(CurrentHandle(), device); }

  CUresult Push(CUcontext context) {
    int device = 0;
    UNFRAG_SIM_TRY(Find(context, device));
    ThreadState& thread = ThisThread();
    if (thread.context_count == thread.contexts.size()) return CUDA_ERROR_OUT_OF_MEMORY;
    thread.contexts[thread.context_count++] = static_cast<int8_t>(device);
    return CUDA_SUCCESS;
  }

  // Returns the context that was current, or null.
  static CUcontext Pop() {
    CUcontext context = CurrentHandle();
    if (context != nullptr) --ThisThread().context_count;
    return context;
  }

  uint64_t& references(int device) { return references_[device]; }

 private:
  static constexpr uintptr_t kFirstHandle = 0xC000;
  static constexpr uintptr_t kHandleStep = 0x100;

  Ledger& ledger_;
  References& references_;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_WORK_CONTEXTS_H_
