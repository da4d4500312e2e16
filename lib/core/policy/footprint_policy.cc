#include "lib/core/policy/footprint_policy.h"

#include <algorithm>
#include <utility>

#include "lib/core/policy/slack_policy.h"
#include "lib/core/policy/tuning.h"

namespace unfrag::internal {

FootprintPolicy::FootprintPolicy(const Options& options, Bytes device)
    : marks_(options.policy != nullptr ? options.policy : std::make_shared<SlackPolicy>(options)),
      device_(device),
      headroom_(options.headroom_bytes),
      budget_(options.budget_bytes) {}

Capacity FootprintPolicy::CapacityWith(Bytes held, Bytes unclaimed) const {
  const Bytes reserve = std::min(kReserve, device_ / kLeastReservesPerDevice);
  return {
      .outside_reserve = std::min(budget_, (held + unclaimed).Beyond(std::max(headroom_, reserve))),
      .all = std::min(budget_, (held + unclaimed).Beyond(headroom_))};
}

Marks FootprintPolicy::Decide(Policy::Figures figures, Bytes growth) const {
  figures.peak_live_bytes =
      std::max(figures.peak_live_bytes, figures.live_bytes + figures.request_bytes);
  figures.budget_bytes = budget_.count();
  figures.churn_bytes = churn_.count();
  const Policy::Decision decision = marks_->Decide(figures);
  return {
      .remap_above = Bytes(decision.remap_above_bytes),
      .wait_above = Bytes(std::max(decision.remap_above_bytes, decision.wait_above_bytes)),
      .release_above = Bytes(std::min(decision.release_above_bytes, figures.budget_bytes)),
      .maintain_eagerly = figures.physical_bytes + growth.count() > decision.release_above_bytes ||
                          figures.physical_bytes > figures.budget_bytes};
}

void FootprintPolicy::NoteTrim(Bytes held_before, Bytes held_after, Bytes freed) {
  churn_ = unpolled_limit_ = Bytes();
  const Bytes released = held_before.Beyond(held_after);
  if (released < kLeastTrim) return;
  if (freed - std::exchange(freed_at_trim_, freed) > released * kFreedPerReleased) {
    trims_in_a_row_ = 0;
    most_released_ = Bytes();
  }
  trims_in_a_row_ = std::min(trims_in_a_row_ + 1, kTrimsOfAHabit + kMostRegrowthFactor - 1);
  held_after_trim_ = held_after;
  most_released_ = std::max(most_released_, released);
}

Bytes FootprintPolicy::RegrowthLimit(Capacity capacity, Bytes ordinary_chunk, Bytes request) const {
  if (trims_in_a_row_ < kTrimsOfAHabit) return {};
  const Bytes large_chunk = ordinary_chunk * kChunksPerRegrowthChunk;
  const Bytes earned = most_released_.RoundUp(large_chunk) * (trims_in_a_row_ - kTrimsOfAHabit + 1);
  const Bytes margin =
      ordinary_chunk * (capacity.all.Beyond(held_after_trim_) / kRoomPerOrdinaryChunk);
  // A request that is larger than the margin would take more ordinary chunks than that allows for.
  const Bytes line = request > margin ? capacity.all : capacity.all - margin;
  return std::min({held_after_trim_ + earned, line, capacity.outside_reserve});
}

void FootprintPolicy::NoteHostBlock(Bytes freed) {
  freed_at_host_block_ = freed;
  if (std::exchange(host_chunks_released_, false))
    host_patience_ = std::min(2 * host_patience_, kMostOverflowPatience);
}

bool FootprintPolicy::TakeTurnToReleaseHostChunks(Bytes freed) {
  return host_chunks_released_ = freed - freed_at_host_block_ >= device_ * host_patience_;
}

Bytes ChooseChunkSize(const Options& options, Bytes device) {
  if (options.chunk_bytes != kAutomaticChunkBytes) return Bytes(options.chunk_bytes);
  const bool large = std::min(device, Bytes(options.budget_bytes)) >= kLargeDevice;
  return kSmallestChunk * (large && options.slack > kLittleSlack ? 2 : 1);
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
