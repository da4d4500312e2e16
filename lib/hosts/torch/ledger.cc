#include "ledger.h"

namespace unfrag::torch_adapter {

[[gnu::noinline]] void Ledger::Shard::MoveToTable(Recent& slot) {
  if (slot.address == nullptr) return;
  table.emplace(slot.address, Block{.bytes = slot.bytes, .stream = slot.stream, .device = device});
  slot.address = nullptr;
}

void Ledger::Shard::MoveAllToTable() {
  for (Recent& slot : recent) MoveToTable(slot);
}

void Ledger::SetDeviceCount(int count) {
  // Enough for 47 bits of address. Only the pages that are written to take memory.
  const size_t hints = count > 1 ? size_t{1} << 26 : 1;
  hints_.reset(static_cast<Hint*>(std::calloc(hints, sizeof(Hint))));
  TORCH_CHECK(hints_ != nullptr, "unfrag: out of host memory");
  hint_mask_ = hints - 1;
  shards_ = std::vector<Shard>(count);
  for (int index = 0; index < count; ++index) {
    shards_[index].device = static_cast<DeviceIndex>(index);
  }
}

void Ledger::Add(void* address, Block block) {
  NoteDevice(address, block.device);
  Shard& shard = shards_[block.device];
  std::lock_guard lock(shard.lock);
  shard.counters.Add(block.bytes);
  shard.table.emplace(address, std::move(block));
}

std::optional<Block> Ledger::Remove(void* address) {
  return WithBlock(address, [](Shard& shard, Table::iterator found) {
    Block block = std::move(found->second);
    shard.table.erase(found);
    shard.counters.Subtract(block.bytes);
    return block;
  });
}

void Ledger::AddPlain(DeviceIndex device, void* address, size_t bytes, cudaStream_t stream) {
  NoteDevice(address, device);
  Shard& shard = shards_[device];
  Recent& slot = shard.SlotOf(address);
  std::lock_guard lock(shard.lock);
  if (slot.address != nullptr) shard.MoveToTable(slot);
  slot = {address, bytes, stream};
  shard.counters.Add(bytes);
}

size_t Ledger::RemovePlain(DeviceIndex device, void* address) {
  Shard& shard = shards_[device];
  Recent& slot = shard.SlotOf(address);
  std::lock_guard lock(shard.lock);
  if (slot.address != address) return 0;
  slot.address = nullptr;
  shard.counters.Subtract(slot.bytes);
  return slot.bytes;
}

void Ledger::CountResize(DeviceIndex device, size_t old_bytes, size_t new_bytes) {
  Shard& shard = shards_[device];
  std::lock_guard lock(shard.lock);
  if (old_bytes != 0) shard.counters.Subtract(old_bytes);
  if (new_bytes != 0) shard.counters.Add(new_bytes);
}

std::optional<Block> Ledger::FindContaining(const void* address) {
  for (Shard& shard : shards_) {
    std::lock_guard lock(shard.lock);
    shard.MoveAllToTable();
    for (const auto& [start, block] : shard.table) {
      const auto offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
      if (offset < Rounded(block.bytes)) return block;
    }
  }
  return std::nullopt;
}

Ledger::Blocks Ledger::InPool(DeviceIndex device, MempoolId_t pool) {
  Blocks found;
  Shard& shard = shards_.at(device);
  std::lock_guard lock(shard.lock);
  if (pool == kNoPool) shard.MoveAllToTable();
  for (const auto& [address, block] : shard.table) {
    if (block.pool == pool) found.emplace_back(address, block);
  }
  return found;
}

void Ledger::FixAll() {
  for (Shard& shard : shards_) {
    std::lock_guard lock(shard.lock);
    shard.MoveAllToTable();
    for (auto& [address, block] : shard.table) block.fixed = true;
  }
}

size_t Ledger::AllocatedBytes(DeviceIndex device) {
  std::lock_guard lock(shards_[device].lock);
  return shards_[device].counters.allocated_bytes();
}

void Ledger::WriteTo(DeviceIndex device, caching::DeviceStats& stats) {
  std::lock_guard lock(shards_[device].lock);
  shards_[device].counters.WriteTo(stats);
}

void Ledger::ResetPeaks(DeviceIndex device) {
  std::lock_guard lock(shards_[device].lock);
  shards_[device].counters.ResetPeaks();
}

void Ledger::ResetTotals(DeviceIndex device) {
  std::lock_guard lock(shards_[device].lock);
  shards_[device].counters.ResetTotals();
}

}  // namespace unfrag::torch_adapter
