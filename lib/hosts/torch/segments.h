#ifndef UNFRAG_TORCH_ADAPTER_SEGMENTS_H_
#define UNFRAG_TORCH_ADAPTER_SEGMENTS_H_

#include <vector>

#include "common.h"
#include "ledger.h"
#include "pools.h"

namespace unfrag::torch_adapter {

// The core's snapshot in PyTorch's terms. As with expandable segments, each run of mapped addresses
// is a segment. Blocks of other hosts in this process appear without stacks.
std::vector<caching::SegmentInfo> DescribeSegments(DeviceIndex device, const Pools& pools,
                                                   Ledger& ledger);

// The size of the pool's chunks that no live block touches.
uint64_t FreeChunkBytes(DeviceIndex device, unfrag_pool pool);

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_SEGMENTS_H_
