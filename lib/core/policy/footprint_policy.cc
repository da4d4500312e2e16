#include "lib/core/policy/footprint_policy.h"

#include <algorithm>
#include <utility>

#include "lib/core/policy/slack_policy.h"
#include "lib/core/policy/tuning.h"

namespace unfrag::internal {

FootprintPolicy::FootprintPolicy(const Options& options)
    : marks_(options.policy != nullptr ? options.policy : std::make_shared<SlackPolicy>(options)),
      automatic_chunks_(options.chunk_bytes == kAutomaticChunkBytes),
      little_slack_(options.slack <= kLittleSlack) {}

Bytes FootprintPolicy::ChooseChunkSize(const ChunkNeed& need) {
  if (!automatic_chunks_) return need.largest;
  // A request that cannot fit says nothing of the job.
  most_needed_ =
      std::max({most_needed_, need.peak, need.needed <= need.capacity ? need.needed : Bytes()});
  const Bytes spare = need.capacity.Beyond(most_needed_);
  const bool roomy = spare >= need.largest * kLargeChunksToSpare ||
                     (trimmed_ && spare >= need.capacity / kSparePartsAfterTrim);
  const bool small_pool = !need.pool.empty() && need.pool < need.largest * kLargeChunksPerPool;
  if (roomy && !small_pool) return need.largest;
  const bool doubled = need.capacity >= kLargeDevice && !small_pool && !little_slack_;
  return (kSmallChunk * (doubled ? 2 : 1)).RoundUp(need.granularity);
}

FootprintPolicy::Marks FootprintPolicy::Decide(Policy::Figures figures, Bytes growth) const {
  figures.peak_live_bytes =
      std::max(figures.peak_live_bytes, figures.live_bytes + figures.request_bytes);
  figures.churn_bytes = churn_.count();
  const Policy::Decision decision = marks_->Decide(figures);
  return {
      .remap_above = Bytes(decision.remap_above_bytes),
      .wait_above = Bytes(std::max(decision.remap_above_bytes, decision.wait_above_bytes)),
      .release_above = Bytes(std::min(decision.release_above_bytes, figures.budget_bytes)),
      .maintain_eagerly = figures.physical_bytes + growth.count() > decision.release_above_bytes ||
                          figures.physical_bytes > figures.budget_bytes};
}

void FootprintPolicy::NoteTrim(Bytes peak) {
  most_needed_ = std::max(most_needed_, peak);
  trimmed_ = !most_needed_.empty();
  under_pressure_ = false;
  churn_ = churn_when_restored_ = unpolled_limit_ = Bytes();
}

bool FootprintPolicy::TakeTurnToRestoreMappings() {
  return under_pressure_ && std::exchange(churn_when_restored_, churn_) != churn_;
}

std::optional<size_t> FootprintPolicy::AliasesToKeep(size_t aliases, size_t chunks, bool caching) {
  const size_t bound = kAliasesAlwaysKept + kAliasesPerChunk * chunks;
  if (aliases <= bound * (caching ? kCachedAliasFactor : 1)) return std::nullopt;
  return aliases - bound / 4;  // Those that a cache leaves go a batch at a time.
}

void FootprintPolicy::NoteOverflow(Bytes freed) {
  freed_at_overflow_ = freed;
  if (std::exchange(overflow_released_, false))
    overflow_patience_ = std::min(2 * overflow_patience_, kMostOverflowPatience);
}

bool FootprintPolicy::TakeTurnToReleaseOverflow(Bytes freed, Bytes device) {
  return overflow_released_ = freed - freed_at_overflow_ >= device * overflow_patience_;
}

Bytes OverflowReserve(Bytes capacity) {
  return std::min(kFixedReserve, capacity / kLeastDevicesPerFixedReserve) +
         capacity / kReserveParts;
}

Bytes PreferredRegionSize(const RegionNeed& need) {
  if (need.kind.dedicated) return need.block;
  Bytes least = need.kind.size * kLeastChunksPerRegion;
  if (need.default_pool) {
    least = need.kind.small_blocks ? need.device / kSmallRegionsPerDevice
                                   : need.device * kDevicesPerRegion;
  } else if (need.pinned && !need.kind.small_blocks && need.all_reserved < kPlentyOfAddresses) {
    least = std::max(least, need.device);
  }
  return std::min(kMaxBytes, std::max({least, need.reserved, need.block * 2}));
}

}  // namespace unfrag::internal
