#include "lib/allocator/miss.h"

#include <algorithm>

#include "lib/allocator/assembly.h"
#include "lib/allocator/borrowing.h"
#include "lib/allocator/census.h"
#include "lib/allocator/recall.h"
#include "lib/allocator/release.h"
#include "lib/allocator/upkeep.h"
#include "lib/base/status.h"

namespace unfrag::internal {
namespace {

// One request's way down the list of steps. Each step says whether it served the request.
class Miss {
 public:
  Miss(Engine& engine, Request request)
      : engine_(engine),
        request_(std::move(request)),
        assembly_(engine, request_, outlook_),
        borrower_(engine, request_, outlook_) {}

  absl::StatusOr<Served> Serve() {
    engine_.slow.AssumeHeld();
    UNFRAG_ASSIGN(outlook_, CatchUp(engine_, request_.stream, Settling::kByRule));
    UNFRAG_ASSIGN(bool served, TrySteps());
    // At the very limit, the other arena may still have a gap, or chunks that are small enough.
    if (!served && request_.anywhere() && request_.pool->purpose == Pool::Purpose::kGeneral) {
      request_.arena = other_arena();
      UNFRAG_ASSIGN(served, TrySteps());
    }
    if (borrower_.waited() && full()) engine_.crowded = true;
    const bool waited = borrower_.enabled() ? borrower_.waited() : waited_on_host_;
    if (served) return Served{assembly_.block(), request_.arena, waited};
    if (!assembly_.address_error().ok()) return assembly_.address_error();
    return OutOfMemory(engine_, request_.bytes, request_.stream, assembly_.driver_refusal());
  }

 private:
  absl::StatusOr<bool> TrySteps() {
    for (const auto step :
         {&Miss::TakeFreeRange, &Miss::TakeStock, &Miss::WaitIfCrowded, &Miss::GrowOrRemap,
          &Miss::WaitOnStreams, &Miss::GrowToTheLimit, &Miss::WaitOnHost, &Miss::LeaveRoutine}) {
      UNFRAG_ASSIGN(const bool served, (this->*step)());
      if (served || std::exchange(hopeless_, false)) return served;
    }
    return false;
  }

  // Catching up may have freed something that fits.
  absl::StatusOr<bool> TakeFreeRange() {
    borrower_.MergeSettled();
    if (request_.at) {
      UNFRAG_TRY(borrower_.Borrow({.ranges = {Range::At(*request_.at, request_.size)}}));
    }
    return assembly_.TakeFreeRange();
  }

  // Serves nothing. It finds out how much could be held, and drops a routine that risks too much.
  absl::StatusOr<bool> TakeStock() {
    engine_.slow.AssumeHeld();
    UNFRAG_TRY(assembly_.MeasureCapacity());
    LeaveRoutineIfRisky(engine_, request_, assembly_.capacity());
    return false;
  }

  // Once streams have to wait anyway, a wait for a range that fits beats a remap: remaps leave
  // part-used chunks behind, and at the limit those are what makes a job fail.
  absl::StatusOr<bool> WaitIfCrowded() {
    engine_.slow.AssumeHeld();
    return engine_.crowded && full() ? WaitForFreeRange() : false;
  }

  absl::StatusOr<bool> GrowOrRemap() {
    engine_.slow.AssumeHeld();
    if (!request_.prefer_growth)
      decision_ = Decide(engine_, request_.bytes, borrower_.BlockedBytes());
    UNFRAG_ASSIGN(const bool served, AssembleAsPreferred());
    hopeless_ = !served && CannotFit();
    return served;
  }

  // Takes over other streams' freed memory: a range that fits, or else more and more of the rest.
  absl::StatusOr<bool> WaitOnStreams() {
    UNFRAG_ASSIGN(const bool found, WaitForFreeRange());
    if (found) return true;
    while (true) {
      UNFRAG_ASSIGN(const bool borrowed, borrower_.BorrowOldest());
      if (!borrowed || assembly_.TakeFreeRange()) return borrowed;
      UNFRAG_ASSIGN(const bool served, AssembleAsPreferred());
      if (served) return true;
    }
  }

  // Overrules the policy, and if need be trades free chunks of other kinds for new ones.
  absl::StatusOr<bool> GrowToTheLimit() {
    engine_.slow.AssumeHeld();
    const Bytes remap_above(decision_.remap_above_bytes);
    UNFRAG_ASSIGN(const bool served, assembly_.Assemble(remap_above, Bytes(kUnlimited)));
    if (served || outlook_.capturing || !engine_.options.remap) return served;
    if (WaitingBeatsTrading()) return false;
    const Bytes held = engine_.chunks.physical();
    UNFRAG_TRY(ReleaseChunks(engine_, assembly_.MostToKeep(), request_.arena->kind()));
    if (engine_.chunks.physical() == held) return false;
    return assembly_.Assemble(remap_above, Bytes(kUnlimited));
  }

  absl::StatusOr<bool> WaitOnHost() {
    engine_.slow.AssumeHeld();
    if (outlook_.capturing) return false;
    UNFRAG_ASSIGN(outlook_, WaitAndCatchUp(engine_, request_.stream));
    waited_on_host_ = true;
    UNFRAG_TRY(assembly_.MeasureCapacity());
    if (assembly_.TakeFreeRange()) return true;
    return GrowToTheLimit();
  }

  // The mappings that a routine keeps may be in the way.
  absl::StatusOr<bool> LeaveRoutine() {
    {
      const Guard hot(engine_.hot);
      if (!request_.arena->routine().GiveUp()) return false;
    }
    return GrowToTheLimit();
  }

  absl::StatusOr<bool> WaitForFreeRange() {
    UNFRAG_ASSIGN(const bool borrowed, borrower_.BorrowOldestFit());
    return borrowed && assembly_.TakeFreeRange();
  }

  absl::StatusOr<bool> AssembleAsPreferred() {
    return assembly_.Assemble(
        Bytes(decision_.remap_above_bytes),
        Bytes(std::max(decision_.remap_above_bytes, decision_.wait_above_bytes)));
  }

  // Where the host waits in every lap anyway, it may as well do so before a trade takes chunks from
  // under the other arena's routine.
  bool WaitingBeatsTrading() const {
    if (borrower_.enabled() || waited_on_host_) return false;
    const Guard hot(engine_.hot);
    return other_arena()->routine().waits();
  }

  // Whether no amount of waiting could help. Hosts probe with such requests, so they must be cheap.
  bool CannotFit() {
    engine_.slow.AssumeHeld();
    const Arena& arena = *request_.arena;
    Bytes within_reach = assembly_.room() + TakeCensus(engine_).free();
    const Guard hot(engine_.hot);
    const Bytes unused = arena.backed_bytes() - arena.live_bytes();
    // Part-used chunks can help at both ends of the block.
    within_reach += request_.pool->pinned() ? unused : std::min(unused, arena.chunk_size() * 2);
    return request_.size > within_reach;
  }

  Arena* other_arena() const {
    Pool& pool = *request_.pool;
    return request_.arena == &pool.small ? &pool.large : &pool.small;
  }

  bool full() const {
    return assembly_.room() < request_.size.RoundUp(request_.arena->chunk_size());
  }

  Engine& engine_;
  Request request_;
  Outlook outlook_;
  Policy::Decision decision_;
  Assembly assembly_;
  Borrower borrower_;
  bool waited_on_host_ = false;
  bool hopeless_ = false;
};

}  // namespace

absl::StatusOr<Served> ServeMiss(Engine& engine, const Request& request) {
  {
    const Guard hot(engine.hot);
    ++engine.books.counters.misses;
  }
  return Miss(engine, request).Serve();
}

absl::Status OutOfMemory(Engine& engine, uint64_t bytes, StreamId stream,
                         const absl::Status& detail) {
  {
    const Guard hot(engine.hot);
    ++engine.books.counters.failures;
    engine.books.Note(Event::Kind::kOutOfMemory, Range::At(Address(), Bytes(bytes)), stream);
  }
  UNFRAG_ASSIGN(const Situation situation, DescribeSituation(engine));
  {
    const Guard hot(engine.hot);
    engine.books.journal.AddCapacity(situation.usage.capacity_bytes);
  }
  std::string text = ExplainOutOfMemory(situation, bytes);
  if (!detail.ok()) absl::StrAppend(&text, "\nThe driver said: ", detail.message());
  return absl::ResourceExhaustedError(text);
}

}  // namespace unfrag::internal
