#ifndef UNFRAG_TORCH_ADAPTER_LEDGER_H_
#define UNFRAG_TORCH_ADAPTER_LEDGER_H_

#include <c10/util/flat_hash_map.h>

#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "common.h"

namespace unfrag::torch_adapter {

struct Block {
  size_t bytes = 0;  // As requested.
  cudaStream_t stream = nullptr;
  MempoolId_t pool = kNoPool;
  DeviceIndex device = 0;
  Source source = Source::kCore;
  bool external_stream = false;
  uint64_t other_default_streams = 0;  // A bit for each device whose default stream uses it.
  uint64_t ipc_token = 0;
  Stack stack;
};

// The live blocks that PyTorch asked for, on all devices, and the counters that follow from them.
// PyTorch frees by address alone, so this is also how a block's device is found.
class Ledger {
 public:
  using Blocks = std::vector<std::pair<void*, Block>>;

  void SetDeviceCount(int count) { counters_.resize(count); }

  void Add(void* address, Block block);
  std::optional<Block> Remove(void* address);
  // Counts memory under tensors that is not a block of this ledger, such as a growable buffer.
  void CountResize(DeviceIndex device, size_t old_bytes, size_t new_bytes);

  // Applies `change` to the block, and returns the result.
  template <typename Change>
  std::optional<Block> Update(const void* address, Change change) {
    std::lock_guard lock(mutex_);
    const auto found = blocks_.find(const_cast<void*>(address));
    if (found == blocks_.end()) return std::nullopt;
    change(found->second);
    return found->second;
  }
  std::optional<Block> Find(const void* address) {
    return Update(address, [](Block&) {});
  }
  // Like Find, but for any address inside a block. Looks at every block.
  std::optional<Block> FindContaining(const void* address) const;
  Blocks InPool(DeviceIndex device, MempoolId_t pool) const;

  size_t AllocatedBytes(DeviceIndex device) const;
  void WriteTo(DeviceIndex device, caching::DeviceStats& stats) const;
  void ResetPeaks(DeviceIndex device) { Reset(device, &Stat::reset_peak); }
  void ResetTotals(DeviceIndex device) { Reset(device, &Stat::reset_accumulated); }

 private:
  struct Counters {
    StatArray blocks;
    StatArray rounded_bytes;
    StatArray requested_bytes;

    // `kChange` is Stat::increase or Stat::decrease.
    template <void (Stat::*kChange)(size_t)>
    void Count(size_t bytes);
  };

  void Reset(DeviceIndex device, void (Stat::*reset)());

  mutable std::mutex mutex_;
  ska::flat_hash_map<void*, Block> blocks_;
  std::vector<Counters> counters_;
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_LEDGER_H_
