#include "lib/allocator/recall.h"

#include <optional>

#include "absl/container/inlined_vector.h"
#include "lib/allocator/assembly.h"
#include "lib/allocator/borrowing.h"
#include "lib/allocator/census.h"
#include "lib/allocator/upkeep.h"
#include "lib/base/status.h"
#include "lib/compaction/whereabouts.h"

namespace unfrag::internal {
namespace {

// Of the capacity beyond the routine's peak, one part in this many must stay in whole chunks.
constexpr uint64_t kMarginParts = 6;

using Places = absl::InlinedVector<Routine::Place, 4>;

Places KnownPlaces(Engine& engine, const Request& request) {
  const Guard hot(engine.hot);
  if (!request.pool->lends()) return {};
  const Arena& arena = *request.arena;
  const auto places = arena.routine().PlacesFor(arena.live_bytes(), request.size);
  return {places.begin(), places.end()};
}

// One request's round of its places.
class Round {
 public:
  Round(Engine& engine, Request request)
      : engine_(engine),
        request_(std::move(request)),
        assembly_(engine, request_, outlook_),
        borrower_(engine, request_, outlook_) {}

  Span* block() const { return assembly_.block(); }

  // Tries one place, from the cheapest way to the dearest.
  absl::StatusOr<bool> Visit(Routine::Place place) {
    engine_.slow.AssumeHeld();
    request_.at = place.address;
    if (!place.address.AlignedTo(request_.alignment) || !IsFree()) return false;
    // What was a miss fences the streams again: a later fence would cover later work too.
    if ((caught_up_ || !place.missed) && Take()) return true;
    if (!std::exchange(caught_up_, true)) {
      UNFRAG_ASSIGN(outlook_, CatchUp(engine_, request_.stream, Settling::kByRule));
      if (!IsFree()) return false;
      if (Take()) return true;
    }

    if (!RoutineWaits()) return false;
    UNFRAG_TRY(borrower_.Borrow(memory_));
    if (Take()) return true;
    if (borrower_.enabled() || outlook_.capturing) return false;
    UNFRAG_ASSIGN(outlook_, WaitAndCatchUp(engine_, request_.stream));
    return IsFree() && Take();
  }

 private:
  bool IsFree() {
    engine_.slow.AssumeHeld();
    const Guard hot(engine_.hot);
    std::optional<Whereabouts> memory =
        FindFreeMemoryAt(Range::At(*request_.at, request_.size), request_.arena->chunk_size(),
                         engine_.chunks.table(), engine_.books.LendingArenas());
    if (!memory) return false;
    memory_ = *std::move(memory);
    return true;
  }

  bool Take() { return assembly_.Revive() || (MergeIfUsable() && assembly_.Revive()); }

  // A chunk can move only out of a single span.
  bool MergeIfUsable() {
    const Guard hot(engine_.hot);
    const auto wanted = [&](const Span& span) { return memory_.Touches(span); };
    bool usable = true;
    request_.arena->ForEachPending(Bytes(), [&](const Span* span) {
      usable &= span->pending.UsableBy(request_.stream) || !wanted(*span);
    });
    if (usable) request_.arena->MergeSettledInto(wanted);
    return usable;
  }

  bool RoutineWaits() const {
    const Guard hot(engine_.hot);
    return request_.arena->routine().waits();
  }

  Engine& engine_;
  Request request_;
  Outlook outlook_;
  Assembly assembly_;
  Borrower borrower_;
  Whereabouts memory_;  // Of the place that is being visited.
  bool caught_up_ = false;
};

}  // namespace

absl::StatusOr<Span*> Recall(Engine& engine, const Request& request) {
  const Places places = KnownPlaces(engine, request);
  if (places.empty()) return nullptr;
  Round round(engine, request);
  for (const Routine::Place place : places) {
    UNFRAG_ASSIGN(const bool served, round.Visit(place));
    if (!served) continue;
    const Guard hot(engine.hot);
    ++engine.books.counters.misses;
    return round.block();
  }
  return nullptr;
}

void LeaveRoutineIfRisky(Engine& engine, const Request& request, Bytes capacity) {
  if (KnownPlaces(engine, request).empty()) return;
  const Census census = TakeCensus(engine);
  const Guard hot(engine.hot);
  Arena& arena = *request.arena;
  const Bytes taken = census.live + census.pinned;
  const Bytes stranded = engine.chunks.physical().Beyond(taken + census.free());
  const Bytes spare = capacity.Beyond(taken + arena.routine().peak().Beyond(arena.live_bytes()));
  if (stranded > spare - spare / kMarginParts) arena.routine().GiveUp();
}

}  // namespace unfrag::internal
