#ifndef UNFRAG_TORCH_ADAPTER_MEM_POOLS_H_
#define UNFRAG_TORCH_ADAPTER_MEM_POOLS_H_

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "common.h"
#include "heap.h"

namespace unfrag::torch_adapter {

// The life of each torch.cuda.MemPool. PyTorch announces one on a single device, but lets a program
// use it on any, so it has a part on each device where it was used.
class MemPools {
 public:
  explicit MemPools(Heap& heap) : heap_(heap) {}

  void Retain(DeviceIndex device, MempoolId_t id,
              std::shared_ptr<caching::CUDAAllocator> own_allocator);
  void SetNoSplit(DeviceIndex device, MempoolId_t id);
  // Gives a MemPool a part on the device, if it has none. Does nothing to a graph's own pool.
  void ExtendTo(DeviceIndex device, MempoolId_t id);
  // Takes a graph's own pool too. After a MemPool's last user, its free memory goes back.
  void Release(DeviceIndex device, MempoolId_t id);

 private:
  struct MemPool {
    std::shared_ptr<caching::CUDAAllocator> own_allocator;
    bool no_split = false;
    std::vector<DeviceIndex> devices;  // The first is where it was made.
  };

  void RetainPart(DeviceIndex device, MempoolId_t id, const MemPool& pool);
  void ReleasePart(DeviceIndex index, MempoolId_t id, bool give_back);

  Heap& heap_;
  std::recursive_mutex mutex_;  // As in StockCache.
  std::map<MempoolId_t, MemPool> pools_;
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_MEM_POOLS_H_
