// Checkpoints of a pool, which let graph trees record a new branch after replaying an old one.

#ifndef UNFRAG_TORCH_ADAPTER_CHECKPOINT_H_
#define UNFRAG_TORCH_ADAPTER_CHECKPOINT_H_

#include <memory>

#include "common.h"
#include "heap.h"

namespace unfrag::torch_adapter {

// Notes which blocks are live, and pins the pool so that their addresses stay mapped.
std::shared_ptr<caching::AllocatorState> TakeCheckpoint(Heap& heap, DeviceIndex device,
                                                        MempoolId_t pool);

// Makes exactly the checkpoint's blocks live, and returns them with `deleter`.
caching::CheckpointDelta RestoreCheckpoint(Heap& heap, const caching::AllocatorState& state,
                                           c10::DeleterFnPtr deleter);

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_CHECKPOINT_H_
