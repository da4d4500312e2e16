#ifndef UNFRAG_LIB_SIM_BASE_THREAD_STATE_H_
#define UNFRAG_LIB_SIM_BASE_THREAD_STATE_H_

#include <cuda.h>

#include <array>
#include <cstdint>

#include "lib/sim/base/handles.h"

namespace unfrag::sim {

// Has no destructor, because static destructors call the driver after thread-local ones have run.
struct ThreadState {
  uint64_t id = 0;
  std::array<int8_t, 256> contexts = {};  // A stack of devices, each for its primary context.
  size_t context_count = 0;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  int pauses = 0;
  bool in_callback = false;
  const char* function = "";  // The call in progress, for reports.
};

inline ThreadState& ThisThread() {
  thread_local ThreadState state;
  if (state.id == 0) state.id = UniqueNumbers();
  return state;
}

// Runs a client's host function or destructor, which may not call the driver (rule 57).
template <typename Callback>
void RunAsCallback(const Callback& callback) {
  ThreadState& thread = ThisThread();
  const char* const function = thread.function;
  const bool nested = std::exchange(thread.in_callback, true);
  callback();
  thread.in_callback = nested;
  thread.function = function;
}

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_BASE_THREAD_STATE_H_
