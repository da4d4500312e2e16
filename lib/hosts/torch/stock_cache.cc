#include "stock_cache.h"

#include <c10/util/ScopeExit.h>

namespace unfrag::torch_adapter {

// The stock allocator runs these when its cache has nothing that fits.
class StockCache::MissCallback final : public c10::FreeMemoryCallback {
 public:
  explicit MissCallback(StockCache& cache) : cache_(cache) {}
  bool Execute() override { return request_ != nullptr && cache_.OnMiss(*request_); }

 private:
  StockCache& cache_;
};

StockCache::StockCache(caching::CUDAAllocator& stock, Host host)
    : stock_(stock), host_(std::move(host)) {
  c10::FreeCudaMemoryCallbacksRegistry()->Register(
      "unfrag", [this] { return std::make_unique<MissCallback>(*this); });
}

void StockCache::CreatePool(DeviceIndex device, MempoolId_t pool,
                            std::shared_ptr<caching::CUDAAllocator> own_allocator) {
  std::lock_guard lock(mutex_);
  if (!pools_.emplace(device, pool).second) return;
  stock_.createOrIncrefPool(device, pool, std::move(own_allocator));
}

void StockCache::ReleasePool(DeviceIndex device, MempoolId_t pool) {
  std::lock_guard lock(mutex_);
  if (pools_.erase({device, pool}) == 0) return;
  stock_.releasePool(device, pool);
  if (!MayCallDriver()) {
    to_empty_.insert(pool);
    return;
  }
  ReturnBlocks(/*wait=*/false);
  stock_.emptyCache(pool);
}

void* StockCache::Allocate(const Block& block) {
  std::lock_guard lock(mutex_);
  if (MayCallDriver()) {
    ReturnBlocks(/*wait=*/false);
    for (const MempoolId_t& pool : std::exchange(to_empty_, {})) stock_.emptyCache(pool);
  }
  const bool routed = block.pool != kNoPool;
  if (routed) {
    stock_.beginAllocateToPool(block.device, block.pool, [](cudaStream_t) { return true; });
  }
  const auto leave = c10::make_scope_exit([&, outer = std::exchange(request_, &block)] {
    request_ = outer;
    if (!routed) return;
    stock_.endAllocateToPool(block.device, block.pool);
    stock_.releasePool(block.device, block.pool);
  });
  return stock_.raw_alloc_with_stream(block.bytes, block.stream);
}

bool StockCache::OnMiss(const Block& block) {
  if (host_.capturing()) return false;
  // The stock allocator rounds up to 20 MiB at most, and the driver needs page tables.
  const size_t wanted = block.bytes + (size_t{64} << 20);
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
  if (free_bytes >= wanted) return false;
  host_.make_room(block.device, wanted - free_bytes);
  return ReturnBlocks(/*wait=*/true);
}

void StockCache::RecordUse(void* address, CUDAStream stream) {
  std::lock_guard lock(mutex_);
  users_[address].insert(stream);
}

void StockCache::Free(void* address, const Block& block) {
  std::lock_guard lock(mutex_);
  const PoolKey pool{block.device, block.pool};
  if (auto users = users_.extract(address)) {
    waiting_.push_back({address, pool, std::move(users.mapped())});
    if (MayCallDriver()) ReturnBlocks(/*wait=*/false);
  } else {
    Return(address, pool);
  }
}

void StockCache::Return(void* address, const PoolKey& pool) {
  stock_.raw_delete(address);
  if (pool.second != kNoPool && !pools_.contains(pool)) to_empty_.insert(pool.second);
}

bool StockCache::ReturnBlocks(bool wait) {
  const size_t before = waiting_.size();
  for (auto block = waiting_.begin(); block != waiting_.end();) {
    for (const CUDAStream& stream : std::exchange(block->unfenced, {})) {
      block->fences.emplace_back(c10::kCUDA).record(stream);
    }
    std::erase_if(block->fences, [&](const c10::Event& fence) {
      if (wait) fence.synchronize();
      return fence.query();
    });
    if (!block->fences.empty()) {
      ++block;
      continue;
    }
    Return(block->address, block->pool);
    block = waiting_.erase(block);
  }
  return waiting_.size() != before;
}

void StockCache::Trim() {
  std::lock_guard lock(mutex_);
  if (!MayCallDriver()) return;
  ReturnBlocks(/*wait=*/true);
  to_empty_.clear();
  stock_.emptyCache();
}

}  // namespace unfrag::torch_adapter
