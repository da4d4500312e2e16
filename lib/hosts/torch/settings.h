// PyTorch's and NCCL's own settings, as they bear on unfrag.

#ifndef UNFRAG_TORCH_ADAPTER_SETTINGS_H_
#define UNFRAG_TORCH_ADAPTER_SETTINGS_H_

#include <atomic>

#include "common.h"

namespace unfrag::torch_adapter {

// Throws if the environment asks for something that unfrag cannot work with.
void RefuseConflictingSettings();

// NCCL registers the buffers of a captured collective unasked. A rank whose buffer crosses a chunk
// edge gives up on that early, and leaves the others waiting for ever.
void KeepNcclFromRegisteringGraphs();

// Libraries read PyTorch's `expandable_segments` to learn whether cudaIpcGetMemHandle will refuse
// its tensors, and switch it off around the buffers that they mean to export.
class ExpandableSegments {
 public:
  // Follows the changes that the program makes from now on.
  static void Watch();
  // Makes the setting true, as it is of unfrag's memory, unless the program has switched it off.
  static void Declare();
  static bool switched_off() { return switched_off_.load(std::memory_order_relaxed); }

 private:
  static inline std::atomic<bool> switched_off_ = false;
};

// Whether each device has virtual memory management. Creates no context.
bool AllDevicesAreSupported(int device_count);

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_SETTINGS_H_
