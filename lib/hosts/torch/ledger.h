#ifndef UNFRAG_TORCH_ADAPTER_LEDGER_H_
#define UNFRAG_TORCH_ADAPTER_LEDGER_H_

#include <c10/util/flat_hash_map.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "common.h"
#include "counters.h"
#include "threads.h"

namespace unfrag::torch_adapter {

// A copy of a block on the other side of the link, and the stream that makes it. See mover.h.
struct Twin {
  void* address = nullptr;
  cudaStream_t stream = nullptr;
};

struct Block {
  size_t bytes = 0;  // As requested.
  cudaStream_t stream = nullptr;
  MempoolId_t pool = kNoPool;
  DeviceIndex device = 0;
  Source source = Source::kCore;
  bool external_stream = false;
  bool fixed = false;    // Its address is in use where the adapter cannot see, so it never spills.
  bool spilled = false;  // It is in host memory until the backward pass needs it.
  uint64_t other_default_streams = 0;  // A bit for each device whose default stream uses it.
  uint64_t ipc_token = 0;
  Twin twin;
  Stack stack;
};

// The live blocks that PyTorch asked for, and the counters that follow from them. PyTorch frees by
// address alone, so this is also how a block's device is found. Each device has its own lock.
class Ledger {
 public:
  using Blocks = std::vector<std::pair<void*, Block>>;

  void SetDeviceCount(int count);
  // The device that was last given a block near `address`.
  DeviceIndex LikelyDevice(const void* address) const {
    return HintFor(address).load(std::memory_order_relaxed);
  }

  void Add(void* address, Block block);
  std::optional<Block> Remove(void* address);

  // The fast way for a plain block: one with no field set but its size, stream and device.
  void AddPlain(DeviceIndex device, void* address, size_t bytes, cudaStream_t stream);
  // Returns the block's size, or zero if it is left for Remove.
  size_t RemovePlain(DeviceIndex device, void* address);

  // Counts memory under tensors that is not a block of this ledger, such as a growable buffer.
  void CountResize(DeviceIndex device, size_t old_bytes, size_t new_bytes);

  // Applies `change` to the block, and returns the result.
  template <typename Change>
  std::optional<Block> Update(const void* address, Change change) {
    return WithBlock(address, [&](Shard&, Table::iterator found) {
      change(found->second);
      return found->second;
    });
  }
  std::optional<Block> Find(const void* address) {
    return Update(address, [](Block&) {});
  }
  // Like Find, but for any address inside a block. Looks at every block.
  std::optional<Block> FindContaining(const void* address);
  Blocks InPool(DeviceIndex device, MempoolId_t pool);
  // Marks every live block as fixed.
  void FixAll();

  size_t AllocatedBytes(DeviceIndex device);
  void WriteTo(DeviceIndex device, caching::DeviceStats& stats);
  void ResetPeaks(DeviceIndex device);
  void ResetTotals(DeviceIndex device);

 private:
  using Table = ska::flat_hash_map<void*, Block>;
  using Hint = std::atomic<DeviceIndex>;

  struct Recent {
    void* address = nullptr;
    size_t bytes = 0;
    cudaStream_t stream = nullptr;
  };

  // One device's part. Most blocks die young, so a plain one starts in a direct-mapped cache, and
  // moves to the table only when its slot is wanted or someone asks about it.
  struct alignas(64) Shard {
    static constexpr int kRecentBits = 12;

    Recent& SlotOf(const void* address) {
      constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
      return recent[(reinterpret_cast<uintptr_t>(address) >> 9) * kGoldenRatio >>
                    (64 - kRecentBits)];
    }
    void MoveToTable(Recent& slot);
    void MoveAllToTable();

    SpinLock lock;
    DeviceIndex device = 0;
    Counters counters;
    Table table;
    std::array<Recent, size_t{1} << kRecentBits> recent;
  };

  // The core's devices never share 2 MiB of addresses.
  Hint& HintFor(const void* address) const {
    return hints_[reinterpret_cast<uintptr_t>(address) >> 21 & hint_mask_];
  }
  void NoteDevice(const void* address, DeviceIndex device) {
    if (LikelyDevice(address) != device) HintFor(address).store(device, std::memory_order_relaxed);
  }

  template <typename Use>
  std::optional<Block> WithBlock(const void* address, Use use) {
    for (size_t tried = 0; tried < shards_.size(); ++tried) {
      Shard& shard = shards_[(LikelyDevice(address) + tried) % shards_.size()];
      std::lock_guard lock(shard.lock);
      if (Recent& slot = shard.SlotOf(address); slot.address == address) shard.MoveToTable(slot);
      const auto found = shard.table.find(const_cast<void*>(address));
      if (found != shard.table.end()) return use(shard, found);
    }
    return std::nullopt;
  }

  std::vector<Shard> shards_;
  std::unique_ptr<Hint[], decltype(&std::free)> hints_{nullptr, &std::free};
  size_t hint_mask_ = 0;
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_LEDGER_H_
