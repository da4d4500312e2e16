#ifndef UNFRAG_TORCH_ADAPTER_COUNTERS_H_
#define UNFRAG_TORCH_ADAPTER_COUNTERS_H_

#include <algorithm>
#include <array>

#include "common.h"

namespace unfrag::torch_adapter {

// PyTorch's 36 figures on one device's blocks. A free changes three, and the rest follow.
class Counters {
 public:
  void Add(size_t bytes) {
    const size_t kind = SizeClass(bytes);
    const Tally block = TallyOf(bytes);
    int64_t room = 0;  // Negative if any figure is over its peak.
#pragma GCC unroll 3
    for (size_t unit = 0; unit < kUnits; ++unit) {
      added_[kind][unit] += block[unit];
      live_[kind][unit] += block[unit];
      room |= (peak_[kind][unit] - live_[kind][unit]) | (peak_[kAll][unit] - Of(live_, kAll, unit));
    }
    if (room < 0) [[unlikely]]
      RaisePeaks();
  }

  void Subtract(size_t bytes) {
    const Tally block = TallyOf(bytes);
    // Volatile, or the compiler makes one wide load, which stalls behind Add's narrow stores.
    volatile int64_t* live = live_[SizeClass(bytes)].data();
#pragma GCC unroll 3
    for (size_t unit = 0; unit < kUnits; ++unit) live[unit] = live[unit] - block[unit];
  }

  size_t allocated_bytes() const { return Of(live_, kAll, kRounded); }

  void WriteTo(caching::DeviceStats& stats) const {
    // A freed block is never kept back from the core, so "active" and "allocated" are the same.
    stats.allocation = stats.active = StatsOf(kBlocks);
    stats.allocated_bytes = stats.active_bytes = StatsOf(kRounded);
    stats.requested_bytes = StatsOf(kRequested);
  }

  void ResetPeaks() {
    peak_ = {};
    RaisePeaks();
  }

  void ResetTotals() {
    added_ = {};
    live_at_reset_ = live_;
  }

 private:
  enum : size_t { kBlocks, kRounded, kRequested, kUnits };
  using Tally = std::array<int64_t, kUnits>;
  using Tallies = std::array<Tally, std::tuple_size_v<StatArray>>;

  static Tally TallyOf(size_t bytes) {
    return {1, static_cast<int64_t>(Rounded(bytes)), static_cast<int64_t>(bytes)};
  }
  static int64_t Of(const Tallies& tallies, size_t kind, size_t unit) {
    return kind == kAll ? tallies[kSmall][unit] + tallies[kLarge][unit] : tallies[kind][unit];
  }

  [[gnu::noinline]] void RaisePeaks() {
    for (const size_t kind : {kAll, kSmall, kLarge}) {
      for (size_t unit = 0; unit < kUnits; ++unit) {
        peak_[kind][unit] = std::max(peak_[kind][unit], Of(live_, kind, unit));
      }
    }
  }

  StatArray StatsOf(size_t unit) const {
    StatArray stats;
    for (const size_t kind : {kAll, kSmall, kLarge}) {
      Stat& stat = stats[kind];
      stat.current = Of(live_, kind, unit);
      stat.peak = peak_[kind][unit];
      stat.allocated = Of(added_, kind, unit);
      stat.freed = Of(live_at_reset_, kind, unit) + stat.allocated - stat.current;
    }
    return stats;
  }

  Tallies live_{};
  Tallies added_{};
  Tallies peak_{};  // The only one that keeps a row for kAll.
  Tallies live_at_reset_{};
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_COUNTERS_H_
