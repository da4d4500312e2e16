// The backing: requests that no hit could serve.

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "lib/core/allocator/backing.h"
#include "lib/core/allocator/miss.h"
#include "lib/core/allocator/overflow.h"
#include "lib/core/base/status.h"

namespace unfrag::internal {
namespace {

void CountMiss(const Parts& parts) {
  parts.counters.Update([](Stats& stats) { ++stats.misses; });
}

}  // namespace

absl::StatusOr<Taken> Backing::Serve(const Request& request) {
  Heap& heap = parts_.heap;
  if (!heap.PlacesFor(request.arena, request.size).places.empty()) {
    Miss miss(parts_, *this, chunks_, request, {});
    UNFRAG_ASSIGN(const bool served, miss.Run(CachedPlacePolicy()));
    if (served) {
      CountMiss(parts_);
      return miss.block();
    }
  }
  if (const Taken taken = heap.TakeQuickly(request.arena, request)) return taken;
  bool waited = false;
  UNFRAG_ASSIGN(const Taken taken, ServeMiss(request, &waited));
  heap.WithCache(taken.arena, [&](PlacementCache& cache) { cache.NoteMiss(waited); });
  return taken;
}

absl::StatusOr<Taken> Backing::ServeMiss(const Request& request, bool* waited) {
  CountMiss(parts_);
  const Situation::Overflow overflow = OverflowFor(request);
  const bool may_overflow = overflow == Situation::Overflow::kAllowed;
  const Bytes physical = chunks_.physical();
  const size_t streams = parts_.streams.count();
  const bool poll_first =
      may_overflow || !request.anywhere() || policy_.MustPoll(streams, physical + request.size);
  Miss miss(parts_, *this, chunks_, request,
            {.under_pressure = policy_.under_pressure(),
             .poll_first = poll_first,
             .streams = streams,
             .may_overflow = may_overflow});
  UNFRAG_ASSIGN(const bool served, miss.Run(MissPolicy()));
  if (poll_first) policy_.NotePolledMiss(physical, chunks_.physical());
  const Remapper& remapper = miss.remapper();
  policy_.NoteChurn(remapper.churn());
  if (miss.waited_when_full()) policy_.NotePressure();
  if (waited != nullptr) *waited = miss.waited();
  if (served && miss.block() && miss.block().arena.kind.on_host())
    NoteOverflow(request, miss.block().address());
  if (served) return miss.block();
  UNFRAG_TRY(remapper.address_error());
  // A block that fell asleep in host memory must wake there.
  return OutOfMemory(request.bytes, request.stream, remapper.driver_refusal(),
                     request.arena.kind.on_host() ? Situation::Overflow::kAllowed : overflow);
}

absl::Status Backing::OutOfMemory(uint64_t bytes, StreamId stream, const absl::Status& detail,
                                  Situation::Overflow overflow) {
  parts_.counters.Update([](Stats& stats) { ++stats.failures; });
  parts_.journal.Add(Event::Kind::kOutOfMemory, Range::At(Address(), Bytes(bytes)), stream);
  UNFRAG_ASSIGN(Situation situation, DescribeFor(stream));
  if (overflow != Situation::Overflow::kOff || HostCouldHold(parts_.driver, Bytes(bytes)))
    situation.overflow = overflow;
  parts_.journal.AddCapacity(situation.usage.capacity_bytes);
  std::string text = ExplainOutOfMemory(situation, bytes);
  if (!detail.ok()) absl::StrAppend(&text, "\nThe driver said: ", detail.message());
  return absl::ResourceExhaustedError(text);
}

// Small blocks stay on the device, as they are the ones that kernels use atomics on (rule 82).
Situation::Overflow Backing::OverflowFor(const Request& request) const {
  using enum Situation::Overflow;
  if (!request.anywhere() || request.prefer_growth || request.size <= kLargestSmallBlock ||
      request.pool.purpose != PoolRules::Purpose::kGeneral || request.pool.pinned()) {
    return kBarred;
  }
  if (request.no_overflow) return kBarred;
  if (parts_.options.overflow_bytes == 0) return kOff;
  return overflow_suspensions > 0 ? kSuspended : kAllowed;
}

void Backing::NoteOverflow(const Request& request, Address address) {
  std::atomic_ref(overflows_in_process).fetch_add(1, std::memory_order_relaxed);
  parts_.counters.Update([&](Stats& stats) { stats.overflowed_bytes += request.bytes; });
  parts_.journal.Add(Event::Kind::kOverflow, Range::At(address, Bytes(request.bytes)),
                     request.stream, request.pool.id);
  policy_.NoteOverflow(parts_.heap.MaintainAtLeastEvery(parts_.device_bytes));
}

// Takes blocks until the footprint is large enough, then frees them all.
absl::Status Backing::Reserve(Bytes bytes) {
  UNFRAG_ASSIGN(const Bytes capacity, MeasureCapacity());
  if (bytes > std::max(capacity.RoundDown(parts_.small_kind().size), chunks_.physical()))
    return OutOfMemory((bytes - chunks_.physical()).count());
  parts_.heap.MakeCurrent(parts_.heap.ArenaOfKind(PoolId::kDefault, ChooseChunks(capacity, bytes)));
  std::vector<Taken> taken;
  const absl::Cleanup free_all = [&] {
    for (const Taken block : taken) parts_.heap.Return(block);
  };
  for (const Bytes block_size : {kMaxBytes, kBlockStep}) {
    while (true) {
      const ArenaRef arena = parts_.heap.ArenaFor(PoolId::kDefault, block_size);
      const Bytes held = chunks_.physical();
      const Bytes size = std::min(bytes.Beyond(held).RoundUp(arena.chunk_size()),
                                  capacity.Beyond(held).RoundDown(arena.chunk_size()));
      if (size.empty()) break;
      const Request request({size}, PoolRules(), arena, size.count(), /*prefer_growth=*/true);
      UNFRAG_ASSIGN(const Taken block, ServeMiss(request));
      taken.push_back(block);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Range> Backing::ReserveAddresses(ArenaRef arena, Bytes size) {
  UNFRAG_ASSIGN(const Range reservation, chunks_.Reserve(size, size, arena.chunk_size()));
  return parts_.heap.AddRegion(arena, reservation);
}

// Any chunk that cannot be released now stays as a spare.
void Backing::Unback(PoolId pool, const Pending& pending) {
  std::vector<Chunk*> chunks;
  for (const RegionRecord& region : parts_.heap.Regions(pool)) {
    chunks_.table().ListHomes(region.slots, chunks);
    chunks_.table().MoveOut(region.slots, pending);
  }
  for (const Chunk* chunk : chunks) {
    if (chunk->kind.on_host()) continue;
    parts_.journal.Add(Event::Kind::kVacate, Range::At(chunk->aliases.back(), chunk->kind.size),
                       StreamId::kNone, pool);
  }
  if (pending.settled()) reclaimer_.ReleaseSpares(chunks).IgnoreError();
}

absl::Status Backing::Back(const PoolRules& pool) {
  for (const ArenaRef arena : parts_.heap.ArenasOf(pool.id)) {
    // A graph needs its free addresses too. Any other pool needs only its blocks.
    if (!pool.pinned()) {
      std::vector<Extent> unneeded = reclaimer_.SettledExtents(arena);
      parts_.heap.Evict(unneeded);
    }
    Request::Slots slots;
    for (const RegionRecord& region : parts_.heap.Regions(pool.id)) {
      if (region.arena != arena) continue;
      const std::vector<Address> backed = region.BackedSlots();
      slots.insert(slots.end(), backed.begin(), backed.end());
    }
    if (slots.empty()) continue;
    const Bytes size = arena.chunk_size() * slots.size();
    Request request({size}, pool, arena, size.count());
    request.target = std::move(slots);
    if (absl::Status status = ServeMiss(request).status(); !status.ok()) {
      Unback(pool.id, {});
      return status;
    }
  }
  return absl::OkStatus();
}

}  // namespace unfrag::internal
