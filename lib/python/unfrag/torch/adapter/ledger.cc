#include "ledger.h"

namespace unfrag::torch_adapter {

template <void (Stat::*kChange)(size_t)>
void Ledger::Counters::Count(size_t bytes) {
  for (const size_t kind : {kAll, SizeClass(bytes)}) {
    (blocks[kind].*kChange)(1);
    (rounded_bytes[kind].*kChange)(Rounded(bytes));
    (requested_bytes[kind].*kChange)(bytes);
  }
}

void Ledger::Add(void* address, Block block) {
  std::lock_guard lock(mutex_);
  counters_[block.device].Count<&Stat::increase>(block.bytes);
  blocks_.emplace(address, std::move(block));
}

std::optional<Block> Ledger::Remove(void* address) {
  std::lock_guard lock(mutex_);
  const auto found = blocks_.find(address);
  if (found == blocks_.end()) return std::nullopt;
  std::optional<Block> block = std::move(found->second);
  blocks_.erase(found);
  counters_[block->device].Count<&Stat::decrease>(block->bytes);
  return block;
}

void Ledger::CountResize(DeviceIndex device, size_t old_bytes, size_t new_bytes) {
  std::lock_guard lock(mutex_);
  if (old_bytes != 0) counters_.at(device).Count<&Stat::decrease>(old_bytes);
  if (new_bytes != 0) counters_.at(device).Count<&Stat::increase>(new_bytes);
}

std::optional<Block> Ledger::FindContaining(const void* address) const {
  std::lock_guard lock(mutex_);
  for (const auto& [start, block] : blocks_) {
    const auto offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
    if (offset < Rounded(block.bytes)) return block;
  }
  return std::nullopt;
}

Ledger::Blocks Ledger::InPool(DeviceIndex device, MempoolId_t pool) const {
  Blocks found;
  std::lock_guard lock(mutex_);
  for (const auto& [address, block] : blocks_) {
    if (block.device == device && block.pool == pool) found.emplace_back(address, block);
  }
  return found;
}

size_t Ledger::AllocatedBytes(DeviceIndex device) const {
  std::lock_guard lock(mutex_);
  return counters_[device].rounded_bytes[kAll].current;
}

void Ledger::WriteTo(DeviceIndex device, caching::DeviceStats& stats) const {
  std::lock_guard lock(mutex_);
  const Counters& counters = counters_[device];
  // A freed block is never kept back from the core, so "active" and "allocated" are the same.
  stats.allocation = stats.active = counters.blocks;
  stats.allocated_bytes = stats.active_bytes = counters.rounded_bytes;
  stats.requested_bytes = counters.requested_bytes;
}

void Ledger::Reset(DeviceIndex device, void (Stat::*reset)()) {
  std::lock_guard lock(mutex_);
  Counters& counters = counters_[device];
  for (StatArray* array : {&counters.blocks, &counters.rounded_bytes, &counters.requested_bytes}) {
    for (Stat& stat : *array) (stat.*reset)();
  }
}

}  // namespace unfrag::torch_adapter
