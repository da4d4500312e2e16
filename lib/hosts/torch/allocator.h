#ifndef UNFRAG_TORCH_ADAPTER_ALLOCATOR_H_
#define UNFRAG_TORCH_ADAPTER_ALLOCATOR_H_

#include <functional>
#include <memory>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "common.h"
#include "heap.h"
#include "mem_pools.h"

namespace unfrag::torch_adapter {

// What PyTorch calls. The stock allocator keeps the annotations.
class Allocator final : public caching::CUDAAllocator {
 public:
  // Takes the place of PyTorch's allocator. Makes no driver call. If `optional`, it gives the place
  // back, with a warning, when CUDA starts and a device proves unsupported.
  static void Install(bool optional);
  static Allocator& Installed() { return *installed_; }
  Heap& heap() { return heap_; }

  std::string name() override { return "unfrag"; }
  void init(int device_count) override;
  bool initialized() override { return !heap_.devices().empty(); }
  void enable(bool value) override;
  bool isEnabled() const override { return true; }

  // Blocks.
  c10::DataPtr allocate(size_t bytes) override;
  c10::DeleterFnPtr raw_deleter() const override { return &Delete; }
  void* raw_alloc(size_t bytes) override;
  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override;
  void raw_delete(void* address) override { heap_.Free(address); }
  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data, CUDAStream stream) override;
  void* getBaseAllocation(void* address, size_t* bytes) override;
  void copy_data(void* to, const void* from, size_t bytes) const override;

  // Footprint.
  void emptyCache(MempoolId_t pool) override;
  double getMemoryFraction(DeviceIndex device) override;
  void setMemoryFraction(double fraction, DeviceIndex device) override;
  void cacheInfo(DeviceIndex device, size_t* largest) override;

  // Pools and graphs.
  void createOrIncrefPool(DeviceIndex device, MempoolId_t pool,
                          std::shared_ptr<CUDAAllocator> own_allocator) override;
  void releasePool(DeviceIndex device, MempoolId_t pool) override;
  int getPoolUseCount(DeviceIndex device, MempoolId_t pool) override;
  void setUseOnOOM(DeviceIndex device, MempoolId_t pool, bool lend) override;
  void setNoSplit(DeviceIndex device, MempoolId_t pool) override;
  void beginAllocateToPool(DeviceIndex device, MempoolId_t pool, Pools::Filter filter) override;
  void endAllocateToPool(DeviceIndex device, MempoolId_t pool) override;
  bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t pool,
                                const std::unordered_set<void*>& expected) override;
  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device,
                                                              MempoolId_t pool) override;
  caching::CheckpointDelta setCheckpointPoolState(
      DeviceIndex device, std::shared_ptr<caching::AllocatorState> state) override;
#ifdef UNFRAG_TORCH_HAS_CAPTURE_MARKS
  void markCaptureBegin(DeviceIndex device) override { stock_.markCaptureBegin(device); }
  void markCaptureEnd(DeviceIndex device) override { stock_.markCaptureEnd(device); }
#endif

  // Other devices and processes.
  void enablePeerAccess(DeviceIndex device, DeviceIndex owner) override;
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                          cudaStream_t stream, bool peer_access) override;
  caching::ShareableHandle shareIpcHandle(void* address) override { return heap_.Share(address); }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override;

  // Statistics, snapshots and history: see telemetry.cc.
  caching::DeviceStats getDeviceStats(DeviceIndex device) override;
  void resetAccumulatedStats(DeviceIndex device) override;
  void resetPeakStats(DeviceIndex device) override;
  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override;
  caching::SnapshotInfo snapshot(MempoolId_t pool, bool include_traces) override;
  bool isHistoryEnabled() override;
  void recordHistory(bool enabled, caching::CreateContextFn gather_stack, size_t max_entries,
                     RecordContext stacks, bool clear,
                     const std::vector<std::string>& skip_actions) override;
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& fields) override;
  void pushCompileContext(std::string& context) override;
  void popCompileContext() override;
  void setUserMetadata(const std::string& metadata) override;
  std::string getUserMetadata() override;
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override;
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override;
#ifdef UNFRAG_TORCH_HAS_METADATA_QUERY
  bool supportsUserMetadata() override { return true; }
#endif
#ifdef UNFRAG_TORCH_HAS_ANNOTATE
  void annotateMemory(const void* address, const std::string& metadata) override;
#endif
#ifdef UNFRAG_TORCH_HAS_STACK_QUERY
  Stack getContextForPointer(const void* address) override;
#endif
#ifdef UNFRAG_TORCH_HAS_REJECTION_OBSERVER
  // Rejection is a policy of the stock allocator alone.
  void attachOomRejectionObserver(caching::OomRejectionObserver observer) override {
    stock_.attachOomRejectionObserver(std::move(observer));
  }
#endif

 private:
  explicit Allocator(CUDAAllocator& stock) : stock_(stock), heap_(stock), mem_pools_(heap_) {}

  CUDAStream CurrentStream() const;
  static void Delete(void* address);
  void ForwardStockSegments();

  static inline Allocator* installed_ = nullptr;

  CUDAAllocator& stock_;
  Heap heap_;
  MemPools mem_pools_;
  bool optional_ = true;
  c10::ApproximateClockToUnixTimeConverter clock_;
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_ALLOCATOR_H_
