#ifndef UNFRAG_PERF_PEERS_DRIVER_POOL_H_
#define UNFRAG_PERF_PEERS_DRIVER_POOL_H_

#include <memory>

#include "absl/status/statusor.h"
#include "lib/tool/gpu/gpu.h"
#include "perf/peers/peer.h"

namespace unfrag::tool {

// The driver's own pool, which cudaMallocAsync uses, told to keep its memory as PyTorch's backend
// for it does. The simulator has none: an imitation would say nothing of NVIDIA's.
absl::StatusOr<std::unique_ptr<Peer>> MakeDriverPool(const Gpu& gpu);

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_PEERS_DRIVER_POOL_H_
