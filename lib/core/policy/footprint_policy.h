#ifndef UNFRAG_LIB_CORE_POLICY_FOOTPRINT_POLICY_H_
#define UNFRAG_LIB_CORE_POLICY_FOOTPRINT_POLICY_H_

#include <utility>

#include "lib/core/base/chunk_kind.h"
#include "lib/core/base/pending.h"
#include "lib/core/base/units.h"
#include "lib/core/policy/tuning.h"
#include "unfrag/options.h"
#include "unfrag/policy.h"

namespace unfrag::internal {

// The most physical memory that could be held now.
struct Capacity {
  // Whether a library could soon leave the reserve short, so that it is worth watching.
  bool Tight(Bytes held) const {
    return held + (all - outside_reserve) * kReservesWatched > outside_reserve;
  }

  Bytes outside_reserve;  // Leaving other libraries their reserve.
  Bytes all;
};

// What the program has done so far.
struct Activity {
  Bytes live;
  Bytes peak;  // Since the last trim.
  Bytes freed;
  StreamSet owners;  // The streams that have ever had a block.
};

// The public Policy's answer.
struct Marks {
  Bytes remap_above{kUnlimited};
  Bytes wait_above{kUnlimited};
  Bytes release_above{kUnlimited};
  bool maintain_eagerly = false;  // There may be memory to give back.
};

// The decisions that outlast one miss: how much to hold, and what maintenance should do. Pure: it
// is shown figures, and calls nothing but the public Policy.
class FootprintPolicy {
 public:
  FootprintPolicy(Options options, Bytes device)
      : options_(std::move(options)), device_(device), budget_(options_.budget_bytes) {}

  Bytes budget() const { return budget_; }
  void SetBudget(Bytes budget) { budget_ = budget; }
  // `unclaimed` is what nobody holds of the device.
  Capacity CapacityWith(Bytes held, Bytes unclaimed) const;

  // Asks the public Policy, whose figures these are.
  Marks Decide(const Activity& job, Bytes held, Bytes request = {}, Bytes blocked = {}) const;
  // Old chunks that needed new mappings.
  void NoteChurn(Bytes bytes) { churn_ += bytes; }

  // Whether a miss that could grow the footprint to `held` should first poll the streams.
  bool MustPoll(size_t streams, Bytes held) const {
    return streams <= kMostStreamsPolledAlways || held > unpolled_limit_;
  }
  // After a miss that did. If it grew all the same, the next ones may do so unasked.
  void NotePolledMiss(Bytes before, Bytes after) {
    unpolled_limit_ = after > before ? after + after / kUnpolledParts : Bytes();
  }

  // `freed` is all that has been freed so far, here and below. It serves as a clock.
  void NoteTrim(Bytes held_before, Bytes held_after, Bytes freed);
  // Up to which footprint a job that trims in every step grows in large chunks. Nothing for others.
  Bytes RegrowthLimit(Capacity capacity, Bytes ordinary_chunk, Bytes request) const;

  // A job that keeps taking the reserve back waits for it ever more seldom.
  bool MayWaitForReserve(Bytes freed) const { return freed >= next_reserve_wait_; }
  void NoteWaitForReserve(Bytes freed) {
    next_reserve_wait_ = freed + reserve_patience_;
    reserve_patience_ =
        std::min(kMaxBytes, std::max(reserve_patience_ * 2, device_ / kLeastReservesPerDevice));
  }

  // Whether a request has ever had to evict or overflow.
  bool ran_short() const { return ran_short_; }
  void NoteShortage() { ran_short_ = true; }
  void NoteHostBlock(Bytes freed);
  // Whether host chunks have fallen out of use, so that the free ones should go back.
  bool TakeTurnToReleaseHostChunks(Bytes freed);

 private:
  const Options options_;
  const Bytes device_;
  Bytes budget_;
  Bytes churn_;
  Bytes unpolled_limit_;

  int trims_in_a_row_ = 0;
  Bytes freed_at_trim_;
  Bytes held_after_trim_;
  Bytes most_released_;  // By one of those trims.

  Bytes next_reserve_wait_;
  Bytes reserve_patience_;

  bool ran_short_ = false;
  Bytes freed_at_host_block_;
  uint64_t host_patience_ = kFirstOverflowPatience;
  bool host_chunks_released_ = false;
};

// For blocks over kLargestSmallBlock, for the life of the allocator.
Bytes ChooseChunkSize(const Options& options, Bytes device);

// Beyond this many, idle aliases are unmapped.
constexpr size_t MostAliases(size_t chunks) { return kAliasesAlwaysKept + chunks; }

struct RegionNeed {
  ChunkKind kind;
  bool default_pool = false;
  bool pinned = false;
  Bytes block;
  Bytes reserved;  // By the arena already.
  Bytes all_reserved;
  Bytes device;
};
Bytes PreferredRegionSize(const RegionNeed& need);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_POLICY_FOOTPRINT_POLICY_H_
