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

// Of the capacity beyond the peak live bytes, one part in this many must stay in whole chunks.
constexpr uint64_t kMarginParts = 6;

using Places = absl::InlinedVector<Routine::Place, 4>;

Places KnownPlaces(Engine& engine, const Request& request) {
  const Guard hot(engine.hot);
  if (!request.pool->lends()) return {};
  const Arena& arena = *request.arena;
  const auto places = arena.routine().PlacesFor(arena.live_bytes(), request.size);
  return {places.begin(), places.end()};
}

// One request's try at one place, from the cheapest way to the dearest.
class Visit {
 public:
  Visit(Engine& engine, Request request, Routine::Place place)
      : engine_(engine),
        request_(std::move(request)),
        missed_(place.missed),
        assembly_(engine, request_, outlook_) {
    request_.at = place.address;
  }

  absl::StatusOr<Span*> Serve() {
    engine_.slow.AssumeHeld();
    if (request_.at->RoundDown(request_.alignment) != *request_.at || !IsFree()) return nullptr;
    // What was a miss fences the streams again: a later fence would cover later work too.
    if (!missed_ && Take()) return assembly_.block();
    UNFRAG_ASSIGN(outlook_, CatchUp(engine_, request_.stream, Settling::kByRule));
    if (!IsFree() || Take()) return assembly_.block();

    if (MayGrowInstead()) return nullptr;
    Borrower borrower(engine_, request_, outlook_);
    UNFRAG_TRY(borrower.Borrow(memory_));
    if (Take()) return assembly_.block();
    if (borrower.enabled() || !engine_.crowded || outlook_.capturing) return nullptr;
    UNFRAG_ASSIGN(outlook_, WaitAndCatchUp(engine_, request_.stream));
    return Take() ? assembly_.block() : nullptr;
  }

 private:
  bool IsFree() {
    engine_.slow.AssumeHeld();
    const Guard hot(engine_.hot);
    std::optional<Whereabouts> memory =
        FindFreeMemoryAt(Range::At(*request_.at, request_.size), request_.arena->chunk_size(),
                         engine_.chunks.table(), engine_.books.LendingArenas());
    if (memory) memory_ = *std::move(memory);
    return memory.has_value();
  }

  bool Take() {
    if (assembly_.Revive()) return true;
    // A chunk can move only out of a single span.
    {
      const Guard hot(engine_.hot);
      const auto wanted = [&](const Span& span) { return !memory_.Within(span.range()).empty(); };
      bool usable = true;
      request_.arena->ForEachPending(Bytes(), [&](const Span* span) {
        usable &= span->pending.UsableBy(request_.stream) || !wanted(*span);
      });
      if (!usable) return false;
      request_.arena->MergeSettledInto(wanted);
    }
    return assembly_.Revive();
  }

  // A routine makes streams wait no sooner than a miss would.
  bool MayGrowInstead() {
    engine_.slow.AssumeHeld();
    if (engine_.crowded) return false;
    const Bytes mark(Decide(engine_, request_.bytes).wait_above_bytes);
    return engine_.chunks.physical() + request_.size.RoundUp(request_.arena->chunk_size()) <= mark;
  }

  Engine& engine_;
  Request request_;
  const bool missed_;
  Outlook outlook_;
  Assembly assembly_;
  Whereabouts memory_;
};

}  // namespace

absl::StatusOr<Span*> Recall(Engine& engine, const Request& request) {
  for (const Routine::Place place : KnownPlaces(engine, request)) {
    UNFRAG_ASSIGN(Span* const block, Visit(engine, request, place).Serve());
    if (block == nullptr) continue;
    const Guard hot(engine.hot);
    ++engine.books.counters.misses;
    return block;
  }
  return nullptr;
}

void LeaveRoutineIfRisky(Engine& engine, const Request& request, Bytes capacity) {
  if (KnownPlaces(engine, request).empty()) return;
  const Census census = TakeCensus(engine);
  const Guard hot(engine.hot);
  const Bytes stranded = engine.chunks.physical().Beyond(census.live + census.free());
  const Bytes spare = capacity.Beyond(Bytes(engine.books.peak_live_since_trim));
  if (stranded > spare - spare / kMarginParts) request.arena->routine().GiveUp();
}

}  // namespace unfrag::internal
