// The backing: requests that no hit could serve.

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "lib/core/allocator/backing.h"
#include "lib/core/allocator/miss.h"
#include "lib/core/allocator/overflow.h"
#include "lib/core/base/status.h"
#include "lib/core/policy/ladder.h"

namespace unfrag::internal {

absl::StatusOr<Taken> Backing::ServeMiss(const Request& request) {
  ++parts_.counters.Lock()->misses;
  const Bytes held = chunks_.physical();
  const Situation::Overflow overflow = OverflowFor(request);
  const bool may_overflow =
      overflow == Situation::Overflow::kAllowed && !request.arena.kind.on_host();
  const Ladder::Circumstances job = {
      .poll_first = !request.anywhere() || request.arena.kind.on_host() ||
                    policy_.MustPoll(parts_.streams.count(), held + request.size),
      .needs_host = request.arena.kind.on_host(),
      .may_evict = request.eviction != nullptr &&
                   request.size <= std::min(policy_.budget(), parts_.device_bytes),
      .may_overflow = may_overflow,
      .ran_short = policy_.ran_short(),
      // Only once, since what it evicts may be of no use until the host has waited.
      .spills = policy_.ran_short() && may_overflow && parts_.options.stream_waits &&
                request.eviction != nullptr && !request.eviction->done_before};

  std::optional<Miss> miss(std::in_place, parts_, chunks_, settler_, captures_, policy_, request);
  const Ladder::Outcome outcome = Ladder(*miss, job).Climb();
  UNFRAG_TRY(miss->status());
  if (job.poll_first) policy_.NotePolledMiss(held, chunks_.physical());

  watching_reserve_ |= miss->tight();
  if (outcome == Ladder::Outcome::kOver) {
    const Taken block = miss->block();
    if (block && block.arena.kind.on_host()) NoteHostBlock(request, block.address());
    return block;
  }
  UNFRAG_TRY(miss->remapper().address_error());
  if (outcome == Ladder::Outcome::kEvict) {
    request.eviction->wanted = {.bytes = miss->Shortfall().count(),
                                .request_bytes = request.bytes,
                                .stream = Canonical(parts_.streams.HandleOf(request.stream)),
                                .may_overflow = may_overflow};
    return absl::AbortedError("an eviction comes first");
  }
  const absl::Status refusal = miss->remapper().driver_refusal();
  miss.reset();
  return OutOfMemory(request.bytes, request.stream, refusal, overflow);
}

absl::Status Backing::OutOfMemory(uint64_t bytes, StreamId stream, const absl::Status& detail,
                                  Situation::Overflow overflow) {
  ++parts_.counters.Lock()->failures;
  parts_.journal.Add(Event::Kind::kOutOfMemory, Range::At(Address(), Bytes(bytes)), stream);
  UNFRAG_ASSIGN(Situation situation, SituationFor(stream));
  if (overflow != Situation::Overflow::kOff || HostCouldHold(parts_.driver, Bytes(bytes)))
    situation.overflow = overflow;
  parts_.journal.AddCapacity(situation.usage.capacity_bytes);
  std::string text = ExplainOutOfMemory(situation, bytes);
  if (!detail.ok()) absl::StrAppend(&text, "\nThe driver said: ", detail.message());
  return absl::ResourceExhaustedError(text);
}

Situation::Overflow Backing::OverflowFor(const Request& request) const {
  using enum Situation::Overflow;
  if (request.arena.kind.on_host()) return kAllowed;
  if (!request.anywhere() || request.prefer_growth ||
      request.pool.purpose != PoolRules::Purpose::kGeneral || request.pool.pinned()) {
    return kBarred;
  }
  if (request.no_overflow) return kBarred;
  if (parts_.options.overflow_bytes == 0) return kOff;
  return overflow_suspensions > 0 ? kSuspended : kAllowed;
}

void Backing::NoteHostBlock(const Request& request, Address address) {
  parts_.heap.MaintainAtLeastEvery(parts_.device_bytes);
  policy_.NoteHostBlock(parts_.heap.activity().freed);
  if (request.arena.kind.on_host()) return;  // It was asked for.
  policy_.NoteShortage();
  std::atomic_ref(overflows_in_process).fetch_add(1, std::memory_order_relaxed);
  parts_.counters.Lock()->overflowed_bytes += request.bytes;
  parts_.journal.Add(Event::Kind::kOverflow, Range::At(address, Bytes(request.bytes)),
                     request.stream, request.pool.id);
}

// Takes blocks until the footprint is large enough, then frees them all.
absl::Status Backing::Reserve(Bytes bytes) {
  UNFRAG_ASSIGN(const Capacity measured, MeasureCapacity());
  const Bytes capacity = measured.all;
  if (bytes > std::max(capacity.RoundDown(parts_.small_kind().size), chunks_.physical()))
    return OutOfMemory((bytes - chunks_.physical()).count());

  std::vector<Taken> taken;
  const absl::Cleanup free_all = [&] {
    for (const Taken block : taken) parts_.heap.Return(block);
  };
  const PoolRules pool = *parts_.heap.FindPool(PoolId::kDefault);
  for (const ArenaRef arena : {pool.ArenaFor(kMaxBytes), pool.ArenaFor(kBlockStep)}) {
    while (true) {
      const Bytes held = chunks_.physical();
      const Bytes size = std::min(bytes.Beyond(held).RoundUp(arena.chunk_size()),
                                  capacity.Beyond(held).RoundDown(arena.chunk_size()));
      if (size.empty()) break;
      Request request = {{size}, pool, arena, size.count()};
      request.prefer_growth = true;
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
void Backing::Unback(const PoolRules& pool, const Pending& pending) {
  std::vector<Vacancy> slots;
  for (const ArenaRef arena : pool.arenas) {
    for (const Address slot : parts_.heap.BackedSlots(arena)) {
      if (chunks_.table().homes().contains(slot))
        slots.push_back({arena, nullptr, Range::At(slot, arena.chunk_size()), pending});
    }
  }
  const std::vector<const Chunk*> chunks = reclaimer_.MoveOut(slots);
  if (pending.settled()) reclaimer_.ReleaseSpares(chunks).IgnoreError();
}

absl::Status Backing::Back(const PoolRules& pool) {
  for (const ArenaRef arena : pool.arenas) {
    // A graph needs its free addresses too. Any other pool needs only its blocks.
    if (!pool.pinned()) parts_.heap.EvictSettled(arena);
    const Request::Slots slots = parts_.heap.BackedSlots(arena);
    if (slots.empty()) continue;
    const Bytes size = arena.chunk_size() * slots.size();
    UNFRAG_TRY(ServeMiss({{size}, pool, arena, size.count(), slots}).status());
  }
  return absl::OkStatus();
}

}  // namespace unfrag::internal
