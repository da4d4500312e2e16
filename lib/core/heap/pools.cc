// The heap: pools.

#include "absl/strings/str_format.h"
#include "lib/core/base/status.h"
#include "lib/core/heap/heap.h"

namespace unfrag::internal {

PoolId Heap::AddPool(std::string name, PoolRules::Purpose purpose, ChunkKind large_kind) {
  const Section section(*this);
  const PoolId id{next_pool_++};
  Pool& pool = pools_[id];
  pool.id = id;
  pool.purpose = purpose;
  pool.name = std::move(name);
  pool.large = &pool.AddArena(large_kind);
  pool.small = &pool.AddArena(small_kind_);
  return id;
}

std::optional<PoolRules> Heap::FindPool(PoolId id) const {
  const Section section(*this);
  const auto found = pools_.find(id);
  return found == pools_.end() ? std::nullopt : std::optional<PoolRules>(found->second);
}

absl::StatusOr<PoolRules> Heap::FindGeneralPool(PoolId id) const {
  const Section section(*this);
  UNFRAG_ASSIGN(const PoolRules* pool, GeneralPool(id));
  return *pool;
}

std::vector<PoolRules> Heap::Pools() const {
  std::vector<PoolRules> pools;
  const Section section(*this);
  pools.reserve(pools_.size());
  for (const auto& [id, pool] : pools_) pools.push_back(pool);
  return pools;
}

void Heap::ChangePool(PoolId id, absl::FunctionRef<void(PoolRules&)> change) {
  const Section section(*this);
  const auto pool = pools_.find(id);
  if (pool == pools_.end()) return;
  change(pool->second);
  for (PoolArena& arena : pool->second.owned) List(arena);
}

std::shared_ptr<void> Heap::GraphToken(PoolId id) {
  const Section section(*this);
  Pool& pool = pools_.at(id);
  if (std::shared_ptr<void> token = pool.graphs.lock()) return token;
  std::shared_ptr<void> token(
      &pool, [unpinned = unpinned_by_graphs_, id](void*) { unpinned->Lock()->push_back(id); });
  pool.graphs = token;
  pool.captured = true;
  return token;
}

void Heap::RemovePool(PoolId id) {
  decltype(pools_)::node_type removed;  // Destroyed without the lock.
  const Section section(*this);
  const Pool& pool = pools_.at(id);
  const auto has_regions = [](const Arena& arena) { return !arena.regions().empty(); };
  if (!pool.dead() || absl::c_any_of(pool.owned, has_regions)) return;
  for (const PoolArena& arena : pool.owned) listed_.erase({id, arena.index});
  removed = pools_.extract(id);
}

ArenaRef Heap::ArenaOfKind(PoolId id, ChunkKind kind) {
  const Section section(*this);
  Pool& pool = pools_.at(id);
  for (const ArenaRef arena : pool.arenas) {
    if (arena.kind == kind) return arena;
  }
  PoolArena& added = pool.AddArena(kind);
  if (!kind.on_host()) pool.regrowth = &added;
  return added.ref();
}

absl::InlinedVector<ListedArena, 4> Heap::ListedArenas() {
  const std::vector<PoolId> unpinned = std::exchange(*unpinned_by_graphs_->Lock(), {});
  for (const PoolId id : unpinned) ChangePool(id, [](PoolRules&) {});
  absl::InlinedVector<ListedArena, 4> arenas;
  const Section section(*this);
  for (auto entry = listed_.begin(); entry != listed_.end();) {
    const auto [key, arena] = *entry;
    const Pool& pool = pools_.at(key.first);
    const ListedArena listed = {arena->ref(), pool.lends(), pool.dead(), pool.has_graphs(),
                                pool.released && !pool.captured};
    // The default pool always stays, so that its frees never add to the list.
    arena->listed = pool.id == PoolId::kDefault || listed.dead || arena->lanes().any_pending() ||
                    (listed.lends &&
                     arena->lanes().settled().Find(arena->chunk_size(), kFullSearch) != nullptr);
    if (arena->listed) arenas.push_back(listed);
    entry = arena->listed ? std::next(entry) : listed_.erase(entry);
  }
  return arenas;
}

ArenaFigures Heap::Measure(ArenaRef ref, StreamId stream) const {
  const Section section(*this);
  const Arena& arena = Of(ref);
  const Lanes& lanes = arena.lanes();
  return {.live = arena.live_bytes(),
          .backed = arena.backed_bytes(),
          .reserved = arena.reserved_bytes(),
          .settled = lanes.settled().bytes(),
          .blocked = lanes.BytesOf(Lanes::kNobody),
          .own = lanes.BytesOf(stream),
          .oldest_tick = arena.oldest_tick(),
          .contended = arena.contended()};
}

Bytes Heap::AboutLongestSettled(ArenaRef arena) const {
  const Section section(*this);
  return Of(arena).lanes().settled().AboutLongest();
}

void Heap::SetContended(ArenaRef arena, std::optional<Bytes> bytes_per_poll) {
  const Section section(*this);
  Of(arena).SetContended(bytes_per_poll.has_value());
  Of(arena).bytes_per_poll = bytes_per_poll.value_or(Bytes());
}

void Heap::NotePoll() {
  const Section section(*this);
  freed_at_poll_ = timer_.all_freed();
}

void Heap::AddToList(PoolArena& arena) {
  arena.listed = true;
  listed_[{arena.ref().pool, arena.index}] = &arena;
}

absl::StatusOr<const Pool*> Heap::GeneralPool(PoolId id) const {
  const auto found = pools_.find(id);
  if (found != pools_.end() && !found->second.released &&
      found->second.purpose == PoolRules::Purpose::kGeneral) {
    return &found->second;
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "pool %d was released, or does not come from CreatePool", static_cast<uint64_t>(id)));
}

}  // namespace unfrag::internal
