#ifndef UNFRAG_TORCH_ADAPTER_POOLS_H_
#define UNFRAG_TORCH_ADAPTER_POOLS_H_

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "common.h"
#include "streams.h"

namespace unfrag::torch_adapter {

struct Destination {
  MempoolId_t id = kNoPool;
  unfrag_pool core_pool = UNFRAG_DEFAULT_POOL;
  Source source = Source::kCore;
};

// One device's private pools (those of MemPools and graphs), which allocations go to them, and
// which captures are under way.
class Pools {
 public:
  using Filter = std::function<bool(cudaStream_t)>;

  Pools(DeviceIndex device, Streams& streams) : device_(device), streams_(streams) {}

  bool routing() const { return routing_.load(std::memory_order_acquire); }
  Destination DestinationOf(cudaStream_t stream) const {
    return routing() ? Route(stream) : Destination{};
  }

  // Creates the pool or adds a user. It takes new blocks until its last user releases it.
  void Retain(MempoolId_t id, Source source);
  void Release(MempoolId_t id);
  int UseCount(MempoolId_t id) const;
  // Gives each future block of the pool pages of its own, unless the pool has its own allocator.
  void MakeDedicated(MempoolId_t id);
  // Pins the pool until it is released. Pinning again for the same reason does nothing.
  void Pin(MempoolId_t id, unfrag_pin reason);

  // Retains the pool, and sends it the allocations whose stream `filter` accepts.
  void BeginRouting(MempoolId_t id, Filter filter);
  void EndRouting(MempoolId_t id);
  // PyTorch may leave routing on after a capture fails. Ends such captures of this thread, and says
  // whether there was one.
  bool EndAbandonedCaptures();
  bool Capturing() const;
  bool EverCaptured() const;

  std::optional<Destination> Find(MempoolId_t id) const;
  // Also knows released pools, whose blocks may live on. kNoPool for one that is not PyTorch's.
  MempoolId_t IdOf(unfrag_pool core_pool) const;
  bool EverCreated() const;

 private:
  struct Pool {
    Destination destination;
    int users = 0;
    unsigned pins = 0;  // A bit for each unfrag_pin.
  };
  struct Routing {
    MempoolId_t id;
    Filter filter;
    std::thread::id thread;
    std::optional<cudaStream_t> capture;  // The stream announced to the core.
  };

  Destination Route(cudaStream_t stream) const;
  Pool& GetOrCreate(MempoolId_t id, Source source);
  bool NeedsAnnouncing(const Filter& filter, cudaStream_t stream) const;
  void Remove(size_t routing);

  const DeviceIndex device_;
  Streams& streams_;
  std::atomic<bool> routing_ = false;

  mutable std::mutex mutex_;
  std::map<MempoolId_t, Pool> pools_;
  std::map<unfrag_pool, MempoolId_t> ids_;
  std::vector<Routing> routings_;  // The innermost is last.
  bool ever_captured_ = false;
};

bool IsCapturing(cudaStream_t stream);

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_POOLS_H_
