#include "lib/core/policy/ladder.h"

#include <algorithm>

#include "lib/core/policy/tuning.h"

namespace unfrag::internal {

Ladder::Outcome Ladder::Climb() {
  using enum Outcome;
  if (!job_.poll_first && miss_.Enter(Room::kOutsideReserve) && GrowOrRemap()) return kOver;
  if (miss_.Poll() || miss_.ReuseFree()) return kOver;
  if (job_.needs_host) return FitIn(Room::kHost) ? kOver : kOutOfMemory;
  if (Regrow() || FitIn(Room::kOutsideReserve)) return kOver;
  // A job that fits is not slowed for the reserve's sake. One that does not keeps the device full,
  // so libraries need the reserve more than it does.
  if (!job_.ran_short && UseReserve()) return kOver;
  if (job_.may_evict && !miss_.Figures().capturing) return kEvict;
  if (job_.may_overflow && FitIn(Room::kHost)) return kOver;
  return job_.ran_short && UseReserve() ? kOver : kOutOfMemory;
}

bool Ladder::FitIn(Room room) {
  for (bool entered = miss_.Enter(room); entered; entered = miss_.NextArena()) {
    if (GrowOrRemap()) return true;
    // Frameworks probe with requests that cannot fit, so those must not wait.
    if (miss_.Hopeless()) continue;
    if (WaitOnStream() || GrowToLimit()) return true;
    if (!(job_.spills && job_.may_evict) && WaitOnHost()) return true;
  }
  return false;
}

bool Ladder::Regrow() {
  return miss_.Enter(Room::kRegrowth) && miss_.Map(miss_.Decide().remap_above, Bytes(kUnlimited));
}

bool Ladder::UseReserve() {
  return FitIn(Room::kWholeDevice) || (miss_.AskDriver() && FitIn(Room::kWholeDevice));
}

bool Ladder::GrowOrRemap() {
  const MissFigures now = miss_.Figures();
  WatchContention(now);
  if (miss_.ReuseFree()) return true;
  // On a full device, a wait for a range that fits beats a remap: remaps leave part-used chunks
  // behind, and at the limit those are what makes a job fail.
  if (now.full() && miss_.WaitForRange()) return true;
  marks_ = miss_.Decide();
  if (now.held + now.size > marks_.remap_above) {
    miss_.Trade(std::max(now.held, marks_.remap_above).Beyond(now.size),
                MissSteps::Trading::kLargeChunks);
  }
  return miss_.Map(marks_.remap_above, marks_.wait_above);
}

bool Ladder::WaitOnStream() {
  if (miss_.WaitForRange()) return true;
  while (miss_.WaitForOldest()) {
    if (miss_.ReuseFree() || miss_.Map(marks_.remap_above, marks_.wait_above)) return true;
  }
  return false;
}

bool Ladder::GrowToLimit() {
  const auto map = [&] { return miss_.Map(marks_.remap_above, Bytes(kUnlimited)); };
  if (map()) return true;
  const MissFigures now = miss_.Figures();
  return miss_.Trade(now.capacity.Beyond(now.missing), MissSteps::Trading::kAnyChunks) && map();
}

// Other threads' frees can keep making memory pending, so one wait may not be enough.
bool Ladder::WaitOnHost() {
  for (int waits = 0; waits < kMostHostWaits && miss_.WaitOnHost(); ++waits) {
    if (miss_.ReuseFree() || GrowToLimit()) return true;
  }
  return false;
}

void Ladder::WatchContention(const MissFigures& now) {
  // Without room, streams wait for each other's memory instead.
  if (now.full()) {
    miss_.SetContended(std::nullopt);
  } else if (now.contended || now.others_free > now.peak_live / kContendedParts) {
    miss_.SetContended(std::max(kLeastBytesPerPoll, now.peak_live / kPollsPerPeak));
  }
}

}  // namespace unfrag::internal
