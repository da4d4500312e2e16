#ifndef UNFRAG_TORCH_ADAPTER_HEAP_H_
#define UNFRAG_TORCH_ADAPTER_HEAP_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "common.h"
#include "footprint.h"
#include "history.h"
#include "ipc.h"
#include "ledger.h"
#include "pools.h"
#include "stock_cache.h"
#include "streams.h"

namespace unfrag::torch_adapter {

class Heap;
class Spiller;

struct Device {
  Device(DeviceIndex device, Heap& owner);
  ~Device();

  Heap& heap;
  const DeviceIndex index;
  Streams streams;
  Pools pools;
  History history;
  Footprint footprint;
  const std::unique_ptr<Spiller> spiller;
  std::atomic<double> memory_fraction = 1.0;
  std::atomic<bool> watching_overflow = false;
  std::atomic<bool> spilling = false;  // Whether it has spilled lately.
};

// The life of a block, from allocation to free, on all devices.
class Heap {
 public:
  explicit Heap(caching::CUDAAllocator& stock);

  // Called when PyTorch starts CUDA. Creates no core yet.
  void Start(int device_count);
  // From now on, frees do nothing: the process is ending, or is a forked child.
  void Close() { closed_ = true; }
  bool closed() const { return closed_.load(std::memory_order_relaxed); }

  // Throws c10::OutOfMemoryError if it does not fit. `bytes` is not zero.
  void* Allocate(size_t bytes, CUDAStream stream);
  // Makes a block of a checkpoint live again.
  void Restore(void* address, const Block& block);
  // Puts a block of the core on the books.
  void Enter(Device& device, void* address, Block block);
  void Free(void* address);
  // Unless the block's stream is ordered after the copy, neither is reused until that has ended.
  void FreeTwin(void* address, const Block& block, bool copy_pending);
  void RecordUse(void* address, CUDAStream stream);
  // Gives the device's free memory back to the driver.
  void Trim(Device& device);
  // Gives back that much of it, if there is as much.
  void GiveBack(Device& device, uint64_t bytes);
  caching::ShareableHandle Share(void* address);

  // Frees memory for a request that does not fit, and says whether to try it again.
  bool Relieve(Device& device, const unfrag_shortage& shortage);
  bool Capturing() const;

  void AddOutOfMemoryObserver(caching::OutOfMemoryObserver observer);

  Device& device(DeviceIndex index);
  const std::vector<std::unique_ptr<Device>>& devices() const { return devices_; }
  Ledger& ledger() { return ledger_; }
  StockCache& stock_cache() { return stock_cache_; }
  IpcSender& sender() { return sender_; }

 private:
  void* AllocateUnusual(Device& device, size_t bytes, CUDAStream stream);
  uint64_t CountOverflows() const { return __atomic_load_n(overflows_, __ATOMIC_RELAXED); }
  void* WatchOverflow(Device& device, const Block& block, void* address);
  void* RetryOrFail(Device& device, const Block& block, unfrag_pool pool, unfrag_status status);
  void FreeUnusual(void* address);
  bool Reclaim(Device& device);
  [[noreturn]] void FailForLackOfMemory(Device& device, const Block& block,
                                        const std::string& diagnosis);
  void ReturnToCore(Device& device, void* address, const Block& block);
  void ReportToProfiler(DeviceIndex device, void* address, int64_t change);
  void ReportToActiveProfiler(DeviceIndex device, void* address, int64_t change);

  caching::CUDAAllocator& stock_;
  std::vector<std::unique_ptr<Device>> devices_;
  std::atomic<bool> closed_ = false;
  const uint64_t* const overflows_ = unfrag_overflow_count();
  Ledger ledger_;
  StockCache stock_cache_;
  IpcSender sender_;

  std::mutex observers_mutex_;
  std::vector<caching::OutOfMemoryObserver> observers_;
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_HEAP_H_
