#ifndef UNFRAG_LIB_CORE_POLICY_FOOTPRINT_POLICY_H_
#define UNFRAG_LIB_CORE_POLICY_FOOTPRINT_POLICY_H_

#include <memory>
#include <optional>

#include "lib/core/base/chunk_kind.h"
#include "lib/core/base/units.h"
#include "lib/core/policy/tuning.h"
#include "unfrag/options.h"
#include "unfrag/policy.h"

namespace unfrag::internal {

// The decisions that outlast one miss: how much to hold, and what maintenance should do. Pure: it
// is shown figures, and calls nothing but the public Policy.
class FootprintPolicy {
 public:
  struct Marks {
    Bytes remap_above{kUnlimited};
    Bytes wait_above{kUnlimited};
    Bytes release_above{kUnlimited};
    bool maintain_eagerly = false;  // There may be memory to give back.
  };

  struct ChunkNeed {
    Bytes largest;  // The size of Options::chunk.
    Bytes granularity;
    Bytes capacity;
    Bytes peak;    // Of the live bytes.
    Bytes needed;  // The same with the request.
    Bytes pool;    // With the request. Nothing for the default pool.
  };

  explicit FootprintPolicy(const Options& options);

  // For a pool's blocks over kLargestSmallBlock, from now on.
  Bytes ChooseChunkSize(const ChunkNeed& need);
  // Whether a miss that could grow the footprint to `physical` should first poll the streams.
  bool MustPoll(size_t streams, Bytes physical) const {
    return streams <= kMostStreamsPolledAlways || physical > unpolled_limit_;
  }
  // After a miss that did. If it grew all the same, the next ones may do so unasked.
  void NotePolledMiss(Bytes before, Bytes after) {
    unpolled_limit_ = after > before ? after + after / kUnpolledParts : Bytes();
  }

  // Asks the public Policy. `growth` is the most that the request could add.
  Marks Decide(Policy::Figures figures, Bytes growth) const;

  // Whether a stream has had to wait because nothing more could be held.
  bool under_pressure() const { return under_pressure_; }
  void NotePressure() { under_pressure_ = true; }
  // Old chunks that needed new mappings.
  void NoteChurn(Bytes bytes) { churn_ += bytes; }
  void NoteTrim(Bytes peak);

  // Whether free chunks should now return to their first mappings. Holes multiply when chunks are
  // scavenged around pending memory at the limit. Any other layout, and one that no longer costs
  // driver calls, is better left alone.
  bool TakeTurnToRestoreMappings();
  // If there are too many aliases: how few to leave, after dropping the placement caches.
  static std::optional<size_t> AliasesToKeep(size_t aliases, size_t chunks, bool caching);

  // These two take all the bytes that have been freed so far as their clock.
  void NoteOverflow(Bytes freed);
  // Whether overflow has stopped, so that free host chunks should go back.
  bool TakeTurnToReleaseOverflow(Bytes freed, Bytes device);

 private:
  const std::shared_ptr<Policy> marks_;
  const bool automatic_chunks_;
  const bool little_slack_;
  Bytes most_needed_;
  bool trimmed_ = false;
  Bytes unpolled_limit_;
  Bytes freed_at_overflow_;
  uint64_t overflow_patience_ = kFirstOverflowPatience;
  bool overflow_released_ = false;
  bool under_pressure_ = false;
  Bytes churn_;
  Bytes churn_when_restored_;
};

// What blocks that could overflow leave of the capacity.
Bytes OverflowReserve(Bytes capacity);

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
