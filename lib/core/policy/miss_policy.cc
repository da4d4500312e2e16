#include "lib/core/policy/miss_policy.h"

#include <algorithm>
#include <array>
#include <utility>

#include "lib/core/policy/tuning.h"
#include "unfrag/types.h"

namespace unfrag::internal {
namespace {

// Blocks that lose their places may never settle, and strand more memory meanwhile than best fit
// would. That must not be what makes a job fail.
bool CacheStrandsTooMuch(const MissView& view, const MissView::Memory& memory) {
  const Bytes stranded = view.physical.Beyond(memory.occupied + memory.free_chunks);
  const Bytes spare = view.capacity.Beyond(memory.occupied + view.cached.peak.Beyond(view.live));
  return stranded > spare - spare / kCacheMarginParts;
}

// Whether no amount of waiting could help. Hosts probe with such requests, so they must be cheap.
bool CannotFit(const MissView& view, const MissView::Memory& memory) {
  // Part-used chunks can help at both ends of the block.
  const Bytes ends = view.pinned ? view.unused : std::min(view.unused, view.chunk_size * 2);
  return view.size > view.room() + memory.free_chunks + ends;
}

// Where the host waits in every iteration anyway, it may as well do so before a trade takes chunks
// from under another arena's cached places.
bool WaitingBeatsTrading(const MissView& view) {
  return !view.streams_may_wait && !view.waited_on_host && view.other_cache_waits;
}

// A stream that waits does so for every other, and frees memory for itself alone.
bool HostWaitIsCheaper(const MissView& view) {
  return view.streams > kMostStreamsToWaitFor && view.full();
}

Bytes BytesPerPoll(const MissView& view) {
  return std::max(kLeastBytesPerPoll, view.peak_live / kPollsPerPeak);
}

template <typename Chosen>
std::optional<Action> If(bool condition, Chosen action) {
  return condition ? std::optional<Action>(action) : std::nullopt;
}

}  // namespace

enum class MissPolicy::Step {
  kPoll,
  kReuse,
  kReuseJoined,
  kMeasure,
  kChooseChunkSize,
  kStartAgainIfChosen,
  kWatchContention,
  kReuseIfMerged,
  kRestoreReserve,
  kDropRiskyCache,
  kWaitUnderPressure,
  kReleaseOldSizes,
  kDecide,
  kMapAsPreferred,
  kPollLate,
  kLeaveIfHopeless,
  kWaitForRange,
  kWaitForOldest,
  kMapAndWaitAgain,
  kGrowToTheLimit,
  kTrade,
  kGrowAfterTrade,
  kWaitOnHost,
  kDropCache,
  kLeaveUnlessDropped,
  kNextArena,
  kLeaveDevice,
  kStartAgain,
};

Action MissPolicy::Next(const MissView& view, CountMemory count) {
  using enum Step;
  // clang-format off
  static constexpr std::array kSteps = {
      // Use what is there.
      kPoll, kReuse, kReuseJoined,
      // Take stock.
      kMeasure, kChooseChunkSize, kStartAgainIfChosen, kWatchContention, kReuseIfMerged,
      kRestoreReserve, kDropRiskyCache,
      // Grow or remap.
      kWaitUnderPressure, kReleaseOldSizes, kDecide, kMapAsPreferred, kPollLate, kLeaveIfHopeless,
      // Make the stream wait.
      kWaitForRange, kWaitForOldest, kMapAndWaitAgain,
      // Overrule the marks.
      kGrowToTheLimit, kTrade, kGrowAfterTrade,
      // Make the host wait.
      kWaitOnHost, kMeasure, kRestoreReserve, kReuse, kGrowToTheLimit, kTrade, kGrowAfterTrade,
      // Give up the cached places.
      kDropCache, kLeaveUnlessDropped, kGrowToTheLimit, kTrade, kGrowAfterTrade,
      // Try the other arenas, then the host, then the reserve.
      kNextArena, kLeaveDevice, kStartAgain};
  constexpr size_t kAfterNextArena = kSteps.size() - 2;
  // clang-format on
  while (true) {
    const Step step = kSteps[next_++];
    const std::optional<Action> action = Take(step, view, count);
    skipped_ = !action;
    if (!action) continue;
    if (std::holds_alternative<action::NextArena>(*action)) next_ = kAfterNextArena;
    return *action;
  }
}

std::optional<Action> MissPolicy::Take(Step step, const MissView& view, CountMemory count) {
  const bool progressed = view.progressed && !skipped_;
  // Host chunks are dear to make, and no mark applies to them.
  const action::Map to_the_limit = {view.on_host ? Bytes() : view.marks.remap_above,
                                    Bytes(kUnlimited)};
  const action::Map as_preferred =
      view.on_host ? to_the_limit : action::Map{view.marks.remap_above, view.marks.wait_above};
  switch (step) {
    case Step::kPoll:
      return If(polled_ = view.poll_first, action::Poll());
    case Step::kPollLate:
      if (std::exchange(polled_, true)) return std::nullopt;
      StartAgain();
      return action::Poll();
    case Step::kChooseChunkSize:
      return If(!std::exchange(chunk_size_chosen_, true), action::ChooseChunkSize());
    case Step::kStartAgainIfChosen:
      return progressed ? StartAgain() : std::nullopt;
    case Step::kWatchContention:
      // Without room, streams wait for each other's memory instead.
      if (view.full() || view.under_pressure) return If(view.contended, action::SetContended());
      return If(view.contended || view.others_free > view.peak_live / kContendedParts,
                action::SetContended{BytesPerPoll(view)});
    case Step::kReuseIfMerged:
      return If(progressed && !view.contended, action::Reuse());
    case Step::kReleaseOldSizes:
      return If(view.remap && !view.capturing, action::ReleaseOldSizes());
    case Step::kReuse:
      return action::Reuse();
    case Step::kReuseJoined:
      return If(view.capturing && view.pinned && !view.blocked.empty(), action::ReuseJoined());
    case Step::kMeasure:
      return action::MeasureCapacity();
    case Step::kRestoreReserve:
      // Small blocks have used it, and a large one must not inherit their chunks.
      return If(view.may_overflow && view.remap && view.physical > view.capacity,
                action::Release{view.capacity, /*own_kind_too=*/true});
    case Step::kDropRiskyCache:
      return If(!view.cached.places.empty() && CacheStrandsTooMuch(view, count(true)),
                action::DropCache());
    case Step::kWaitUnderPressure:
      // Once streams have to wait anyway, a wait for a range that fits beats a remap: remaps leave
      // part-used chunks behind, and at the limit those are what makes a job fail.
      return If(view.under_pressure && view.full() && !HostWaitIsCheaper(view),
                action::WaitForRange());
    case Step::kDecide:
      return action::Decide();
    case Step::kMapAsPreferred:
      return as_preferred;
    case Step::kLeaveIfHopeless:
      return If(CannotFit(view, count(false)), action::NextArena());
    case Step::kWaitForRange:
      return If(!HostWaitIsCheaper(view), action::WaitForRange());
    case Step::kWaitForOldest:
      return If(!HostWaitIsCheaper(view), action::WaitForOldest());
    case Step::kMapAndWaitAgain:
      if (progressed) next_ -= 2;
      return If(progressed, as_preferred);
    case Step::kGrowToTheLimit:
      return to_the_limit;
    case Step::kTrade:
      return If(view.remap && !view.capturing && !WaitingBeatsTrading(view),
                action::Release{view.capacity.Beyond(view.missing)});
    case Step::kGrowAfterTrade:
      return If(progressed, to_the_limit);
    case Step::kWaitOnHost:
      return If(!view.capturing, action::WaitOnHost());
    case Step::kDropCache:
      return action::DropCache();  // The mappings that it keeps may be in the way.
    case Step::kLeaveUnlessDropped:
      return If(!progressed, action::NextArena());
    case Step::kNextArena:
      // At the very limit, another arena may still have a gap, or chunks that are small enough.
      return action::NextArena();
    case Step::kLeaveDevice:
      if (progressed) return StartAgain();
      // Other threads' hits can keep making memory pending, however often the miss waits for it.
      if (view.freed_meanwhile && !view.on_host && !CannotFit(view, count(false)) &&
          restarts_++ < kMostRestarts) {
        next_ = 0;
        return action::StopHits();
      }
      if (!view.may_overflow) return action::GiveUp();
      return view.on_host ? Action(action::UseReserve()) : action::Overflow();
    case Step::kStartAgain:
      return StartAgain();
  }
  return action::GiveUp();
}

std::optional<Action> MissPolicy::StartAgain() {
  next_ = 1;  // After the poll.
  return std::nullopt;
}

Action CachedPlacePolicy::Next(const MissView& view, CountMemory /*count*/) {
  while (place_ < view.cached.places.size()) {
    const Step step = std::exchange(step_, Step{static_cast<int>(step_) + 1});
    if (const std::optional<Action> action = Take(step, view)) return *action;
  }
  return action::GiveUp();
}

std::optional<Action> CachedPlacePolicy::Take(Step step, const MissView& view) {
  const PlacementCache::Place place = view.cached.places[place_];
  const action::FindPlace find = {place.address};
  switch (step) {
    case Step::kFind:
      return place.address.AlignedTo(view.alignment) ? find : NextPlace();
    case Step::kTake:
      if (!view.progressed) return NextPlace();
      // What was a miss fences the streams again: a later fence would cover later work too.
      return If(polled_ || !place.missed, action::TakePlace());
    case Step::kPoll:
      if (polled_) step_ = Step::kWait;
      return If(!std::exchange(polled_, true), action::Poll());
    case Step::kFindAgain:
    case Step::kFindLast:
      return find;
    case Step::kTakeAgain:
    case Step::kTakeLast:
      return view.progressed ? action::TakePlace() : NextPlace();
    case Step::kWait:
      return view.cached.waits ? action::WaitForPlace() : NextPlace();
    case Step::kTakeAfterWait:
      return action::TakePlace();
    case Step::kWaitOnHost:
      return view.streams_may_wait || view.capturing ? NextPlace() : action::WaitOnHost();
    case Step::kEnd:
      break;
  }
  return NextPlace();
}

std::optional<Action> CachedPlacePolicy::NextPlace() {
  ++place_;
  step_ = Step::kFind;
  return std::nullopt;
}

}  // namespace unfrag::internal
