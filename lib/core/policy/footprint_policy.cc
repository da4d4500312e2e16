#include "lib/core/policy/footprint_policy.h"

#include <algorithm>
#include <utility>

#include "lib/core/policy/tuning.h"

namespace unfrag::internal {

namespace {

// The default policy: the footprint may exceed the peak live bytes by a fraction, so that a
// workload with varying shapes settles down instead of remapping for ever.
Policy::Decision DecideBySlack(const Options& options, uint64_t peak) {
  const auto peak_plus = [&](double slack, Bytes least_peak = {}) {
    const double bytes =
        static_cast<double>(peak) + slack * static_cast<double>(std::max(peak, least_peak.count()));
    return bytes < static_cast<double>(kUnlimited) ? static_cast<uint64_t>(bytes) : kUnlimited;
  };
  const uint64_t target = peak_plus(options.slack, kLeastPeakForSlack);
  const double wait_slack = std::max(options.slack, options.wait_slack);
  const uint64_t least_wait_slack = wait_slack > 0 ? kLeastWaitSlack.count() : 0;
  return {.remap_above_bytes = std::min(target, options.release_threshold_bytes),
          .wait_above_bytes = std::max({target, peak_plus(wait_slack), peak + least_wait_slack}),
          .release_above_bytes = options.release_threshold_bytes};
}

}  // namespace

Capacity FootprintPolicy::CapacityWith(Bytes held, Bytes unclaimed) const {
  const Bytes reserve = std::min(kReserve, device_ / kLeastReservesPerDevice);
  const Bytes headroom(options_.headroom_bytes);
  return {
      .outside_reserve = std::min(budget_, (held + unclaimed).Beyond(std::max(headroom, reserve))),
      .all = std::min(budget_, (held + unclaimed).Beyond(headroom))};
}

Marks FootprintPolicy::Decide(const Activity& job, Bytes held, Bytes request, Bytes blocked) const {
  const Policy::Figures figures = {
      .request_bytes = request.count(),
      .live_bytes = job.live.count(),
      .peak_live_bytes = std::max(job.peak, job.live + request).count(),
      .physical_bytes = held.count(),
      .budget_bytes = budget_.count(),
      .blocked_bytes = blocked.count(),
      .churn_bytes = churn_.count()};
  const Policy::Decision decision = options_.policy != nullptr
                                        ? options_.policy->Decide(figures)
                                        : DecideBySlack(options_, figures.peak_live_bytes);
  const Bytes release_above(decision.release_above_bytes);
  const Bytes most_growth = request.RoundUp(ChooseChunkSize(options_, device_));
  return {.remap_above = Bytes(decision.remap_above_bytes),
          .wait_above = Bytes(std::max(decision.remap_above_bytes, decision.wait_above_bytes)),
          .release_above = std::min(release_above, budget_),
          .maintain_eagerly = held + most_growth > release_above || held > budget_};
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
