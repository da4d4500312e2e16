#include "mem_pools.h"

#include <algorithm>

#include "segments.h"

namespace unfrag::torch_adapter {

void MemPools::Retain(DeviceIndex device, MempoolId_t id,
                      std::shared_ptr<caching::CUDAAllocator> own_allocator) {
  std::lock_guard lock(mutex_);
  Pools& part = heap_.device(device).pools;
  if (const std::optional<Destination> known = part.Find(id)) return part.Retain(id, known->source);
  MemPool pool{.own_allocator = std::move(own_allocator), .devices = {device}};
  RetainPart(device, id, pool);
  pools_.emplace(id, std::move(pool));
}

void MemPools::SetNoSplit(DeviceIndex device, MempoolId_t id) {
  std::lock_guard lock(mutex_);
  if (const auto found = pools_.find(id); found != pools_.end()) found->second.no_split = true;
  heap_.stock_cache().SetNoSplit(device, id);
  heap_.device(device).pools.MakeDedicated(id);
}

void MemPools::ExtendTo(DeviceIndex device, MempoolId_t id) {
  std::lock_guard lock(mutex_);
  const auto found = pools_.find(id);
  if (found == pools_.end()) return;
  MemPool& pool = found->second;
  if (std::count(pool.devices.begin(), pool.devices.end(), device) != 0) return;
  RetainPart(device, id, pool);
  pool.devices.push_back(device);
}

void MemPools::RetainPart(DeviceIndex device, MempoolId_t id, const MemPool& pool) {
  heap_.device(device).pools.Retain(id, pool.own_allocator ? Source::kStock : Source::kCore);
  if (pool.own_allocator) heap_.stock_cache().CreatePool(device, id, pool.own_allocator);
  if (pool.no_split) SetNoSplit(device, id);
}

void MemPools::Release(DeviceIndex device, MempoolId_t id) {
  std::lock_guard lock(mutex_);
  const auto found = pools_.find(id);
  if (found == pools_.end() || found->second.devices.front() != device ||
      heap_.device(device).pools.UseCount(id) > 1) {
    return ReleasePart(device, id, /*give_back=*/false);
  }
  const auto pool = pools_.extract(found);
  for (const DeviceIndex part : pool.mapped().devices) ReleasePart(part, id, /*give_back=*/true);
}

void MemPools::ReleasePart(DeviceIndex index, MempoolId_t id, bool give_back) {
  Device& device = heap_.device(index);
  const std::optional<Destination> part = device.pools.Find(id);
  if (!part || device.pools.UseCount(id) > 1) return device.pools.Release(id);
  const uint64_t free_bytes = give_back ? FreeChunkBytes(index, part->core_pool) : 0;
  device.pools.Release(id);
  if (part->source == Source::kStock) heap_.stock_cache().ReleasePool(index, id);
  heap_.GiveBack(device, free_bytes);
}

}  // namespace unfrag::torch_adapter
