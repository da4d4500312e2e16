#include "checkpoint.h"

#include <map>

namespace unfrag::torch_adapter {
namespace {

struct Checkpoint : caching::AllocatorState {
  DeviceIndex device = 0;
  MempoolId_t pool = kNoPool;
  std::map<void*, Block> blocks;
};

}  // namespace

std::shared_ptr<caching::AllocatorState> TakeCheckpoint(Heap& heap, DeviceIndex device,
                                                        MempoolId_t pool) {
  Pools& pools = heap.device(device).pools;
  const std::optional<Destination> destination = pools.Find(pool);
  TORCH_CHECK(destination, "unfrag: cannot checkpoint a pool that is unknown or was released");
  TORCH_CHECK(destination->source == Source::kCore,
              "unfrag: cannot checkpoint a pool that has its own allocator or no_split=True");
  pools.Pin(pool, UNFRAG_PIN_ADDRESSES);

  auto checkpoint = std::make_shared<Checkpoint>();
  checkpoint->device = device;
  checkpoint->pool = pool;
  for (auto& [address, block] : heap.ledger().InPool(device, pool)) {
    block.ipc_token = block.other_default_streams = 0;
    checkpoint->blocks.emplace(address, std::move(block));
  }
  return checkpoint;
}

caching::CheckpointDelta RestoreCheckpoint(Heap& heap, const caching::AllocatorState& state,
                                           c10::DeleterFnPtr deleter) {
  const auto* checkpoint = dynamic_cast<const Checkpoint*>(&state);
  TORCH_CHECK(checkpoint != nullptr, "unfrag: this checkpoint was taken by another allocator");
  TORCH_CHECK(heap.device(checkpoint->device).pools.Find(checkpoint->pool),
              "unfrag: the pool of this checkpoint has been released");

  // PyTorch expects every block to be freed and the checkpoint's to be allocated. A block that is
  // in both is reported that way, but left as it is.
  caching::CheckpointDelta delta;
  std::map<void*, Block> missing = checkpoint->blocks;
  for (const auto& [address, block] : heap.ledger().InPool(checkpoint->device, checkpoint->pool)) {
    delta.ptrs_freed.push_back(address);
    const auto same = missing.find(address);
    if (same != missing.end() && same->second.bytes == block.bytes) {
      missing.erase(same);
    } else {
      heap.Free(address);
    }
  }
  for (const auto& [address, block] : missing) heap.Restore(address, block);
  for (const auto& [address, block] : checkpoint->blocks) {
    delta.dataptrs_allocd.emplace_back(address, address, deleter,
                                       c10::Device(c10::kCUDA, block.device));
  }
  return delta;
}

}  // namespace unfrag::torch_adapter
