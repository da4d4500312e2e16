#ifndef UNFRAG_TORCH_ADAPTER_STOCK_CACHE_H_
#define UNFRAG_TORCH_ADAPTER_STOCK_CACHE_H_

#include <c10/core/Event.h>

#include <functional>
#include <list>
#include <mutex>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "common.h"
#include "ledger.h"

namespace unfrag::torch_adapter {

// The blocks that the stock allocator serves. It asserts when pools are nested, shared by threads,
// or deleted while another is in use. So it hears of a pool's routing for one allocation at a time,
// and of streams and captures not at all: blocks wait here until it is safe to hand them back.
class StockCache {
 public:
  struct Host {
    std::function<bool()> capturing;  // On any device.
    // Asked when the stock allocator is about to take that many bytes from the driver.
    std::function<void(DeviceIndex, size_t)> make_room;
  };

  StockCache(caching::CUDAAllocator& stock, Host host);

  void CreatePool(DeviceIndex device, MempoolId_t pool,
                  std::shared_ptr<caching::CUDAAllocator> own_allocator);
  void SetNoSplit(DeviceIndex device, MempoolId_t pool) { stock_.setNoSplit(device, pool); }
  // The pool's free memory goes back to its allocator.
  void ReleasePool(DeviceIndex device, MempoolId_t pool);

  void* Allocate(const Block& block);
  void RecordUse(void* address, CUDAStream stream);
  void Free(void* address, const Block& block);

  // Waits for the streams, and gives all free memory back. Does nothing during a capture.
  void Trim();

 private:
  using PoolKey = std::pair<DeviceIndex, MempoolId_t>;
  class MissCallback;

  struct Waiting {
    void* address;
    PoolKey pool;
    std::unordered_set<CUDAStream> unfenced;
    std::vector<c10::Event> fences;
  };

  bool MayCallDriver() const { return request_ == nullptr && !host_.capturing(); }
  bool ReturnBlocks(bool wait);
  void Return(void* address, const PoolKey& pool);
  bool OnMiss(const Block& block);

  // The request that this thread has inside the stock allocator.
  static inline thread_local const Block* request_ = nullptr;

  caching::CUDAAllocator& stock_;
  const Host host_;

  // A pool's own allocator may be Python code, which can free tensors and pools at any moment.
  std::recursive_mutex mutex_;
  std::set<PoolKey> pools_;
  // Released pools with free memory. A free does not empty them: at exit, their allocator's code
  // may have gone.
  std::set<MempoolId_t> to_empty_;
  std::unordered_map<void*, std::unordered_set<CUDAStream>> users_;
  std::list<Waiting> waiting_;
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_STOCK_CACHE_H_
