#include "footprint.h"

#include <algorithm>
#include <array>

#include "segments.h"

namespace unfrag::torch_adapter {
namespace {

#ifdef UNFRAG_TORCH_HAS_POOL_STATS
constexpr bool kReportsPools = true;
#else
constexpr bool kReportsPools = false;
#endif

int64_t Change(uint64_t before, uint64_t after) { return static_cast<int64_t>(after - before); }

void MoveTo(Stat& stat, uint64_t level) {
  const int64_t change = Change(stat.current, level);
  change >= 0 ? stat.increase(change) : stat.decrease(-change);
}

void Accumulate(StatArray& sum, const StatArray& part) {
  for (const size_t kind : {kAll, kSmall, kLarge}) {
    sum[kind].current += part[kind].current;
    sum[kind].peak += part[kind].peak;
    sum[kind].allocated += part[kind].allocated;
    sum[kind].freed += part[kind].freed;
  }
}

}  // namespace

void Footprint::Sample() {
  std::lock_guard lock(mutex_);
  SampleLocked();
}

void Footprint::SampleLocked() {
  const unfrag_stats now = CoreStats(device_);
  const int64_t released = Change(last_.released_bytes, now.released_bytes);
  Stat& all = reserved_[kAll];
  Stat& small = reserved_[kSmall];
  Stat& large = reserved_[kLarge];

  all.current = static_cast<int64_t>(now.physical_bytes);
  all.peak = static_cast<int64_t>(now.peak_physical_bytes);
  all.allocated += Change(last_.physical_bytes, now.physical_bytes) + released;
  all.freed += released;
  MoveTo(small, now.small_chunk_bytes);
  large.current = all.current - small.current;
  large.peak = std::max({large.peak, large.current, all.peak - small.peak});
  large.allocated = all.allocated - small.allocated;
  large.freed = all.freed - small.freed;

  totals_.creates += Change(last_.driver_create, now.driver_create);
  totals_.releases += Change(last_.driver_release, now.driver_release);
  totals_.host_waits += Change(last_.host_waits, now.host_waits);

  // Pools take a snapshot to measure, and memory_allocated() comes this way too.
  const bool chunks_moved = released != 0 || now.grown_bytes != last_.grown_bytes ||
                            now.remapped_bytes != last_.remapped_bytes;
  if (kReportsPools && chunks_moved && pools_.EverCreated()) SamplePools();
  last_ = now;
}

void Footprint::SamplePools() {
  std::map<MempoolId_t, std::array<uint64_t, 3>> levels;
  for (const auto& [id, stats] : reserved_by_pool_) levels[id] = {};
  for (const caching::SegmentInfo& segment : DescribeSegments(device_, pools_, ledger_)) {
    const MempoolId_t id = segment.owner_private_pool_id;
    if (id == kNoPool || id == kOverflowPool) continue;
    auto& level = levels[id];
    level[kAll] += segment.total_size;
    level[segment.is_large ? kLarge : kSmall] += segment.total_size;
  }
  for (const auto& [id, level] : levels) {
    for (const size_t kind : {kAll, kSmall, kLarge}) {
      MoveTo(reserved_by_pool_[id][kind], level[kind]);
    }
  }
}

void Footprint::CountRetry() {
  std::lock_guard lock(mutex_);
  ++totals_.retries;
}

void Footprint::CountFailure() {
  std::lock_guard lock(mutex_);
  ++totals_.failures;
}

void Footprint::AddTo(caching::DeviceStats& stats) {
  std::lock_guard lock(mutex_);
  SampleLocked();
  Accumulate(stats.reserved_bytes, reserved_);
  stats.num_device_alloc += totals_.creates;
  stats.num_device_free += totals_.releases;
  stats.num_sync_all_streams += totals_.host_waits;
  stats.num_alloc_retries += totals_.retries;
  stats.num_ooms += totals_.failures;
#ifdef UNFRAG_TORCH_HAS_POOL_STATS
  for (const auto& [id, reserved] : reserved_by_pool_) {
    Accumulate(stats.reserved_bytes_by_private_pools[id], reserved);
  }
#endif
}

void Footprint::Reset(void (Stat::*reset)()) {
  SampleLocked();
  for (Stat& stat : reserved_) (stat.*reset)();
  for (auto& [id, reserved] : reserved_by_pool_) {
    for (Stat& stat : reserved) (stat.*reset)();
  }
}

void Footprint::ResetPeaks() {
  std::lock_guard lock(mutex_);
  if (unfrag_allocator* core = unfrag_shared_find(device_)) Check(unfrag_reset_peaks(core));
  Reset(&Stat::reset_peak);
}

void Footprint::ResetTotals() {
  std::lock_guard lock(mutex_);
  Reset(&Stat::reset_accumulated);
  totals_ = {};
}

}  // namespace unfrag::torch_adapter
