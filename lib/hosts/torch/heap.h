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

struct Device {
  Device(DeviceIndex device, Ledger& ledger)
      : index(device),
        streams(device),
        pools(device, streams),
        history(device, pools),
        footprint(device, pools, ledger) {}

  const DeviceIndex index;
  Streams streams;
  Pools pools;
  History history;
  Footprint footprint;
  std::atomic<double> memory_fraction = 1.0;
  std::atomic<bool> watching_overflow = false;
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
  void Free(void* address);
  void RecordUse(void* address, CUDAStream stream);
  // Gives the device's free memory back to the driver.
  void Trim(Device& device);
  // Gives back that much of it, if there is as much.
  void GiveBack(Device& device, uint64_t bytes);
  caching::ShareableHandle Share(void* address);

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
  bool Capturing() const;
  bool Reclaim(Device& device);
  [[noreturn]] void FailForLackOfMemory(Device& device, const Block& block,
                                        const std::string& diagnosis);
  void Enter(Device& device, void* address, Block block);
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
