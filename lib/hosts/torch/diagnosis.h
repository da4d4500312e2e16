#ifndef UNFRAG_TORCH_ADAPTER_DIAGNOSIS_H_
#define UNFRAG_TORCH_ADAPTER_DIAGNOSIS_H_

#include <string>

#include "common.h"

namespace unfrag::torch_adapter {

// The core's out-of-memory error for a user of PyTorch: the cure in PyTorch's own calls and, if the
// history `has_stacks`, call sites in place of addresses. That takes the GIL, so hold no lock.
std::string RewordForPyTorch(std::string diagnosis, DeviceIndex device, bool has_stacks);

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_DIAGNOSIS_H_
