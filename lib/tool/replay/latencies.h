#ifndef UNFRAG_LIB_TOOL_REPLAY_LATENCIES_H_
#define UNFRAG_LIB_TOOL_REPLAY_LATENCIES_H_

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstdint>

#include "absl/container/btree_map.h"

namespace unfrag::tool {

// How long calls took, in a space that does not grow with their number.
class Latencies {
 public:
  using Duration = std::chrono::nanoseconds;

  void Add(Duration latency) {
    constexpr int kKeptBits = 7;
    const auto ticks = static_cast<uint64_t>(latency.count());
    const int dropped = std::max(static_cast<int>(std::bit_width(ticks)) - kKeptBits, 0);
    ++counts_[Duration(ticks >> dropped << dropped)];
    ++calls_;
    worst_ = std::max(worst_, latency);
  }

  void Merge(const Latencies& other) {
    for (const auto& [latency, count] : other.counts_) counts_[latency] += count;
    calls_ += other.calls_;
    worst_ = std::max(worst_, other.worst_);
  }

  // What that share of the calls stayed within, rounded down by under 2%. Zero with no calls.
  Duration Quantile(double share) const {
    const auto rank = static_cast<uint64_t>(std::ceil(share * static_cast<double>(calls_)));
    uint64_t passed = 0;
    for (const auto& [latency, count] : counts_) {
      passed += count;
      if (passed >= rank) return latency;
    }
    return {};
  }
  Duration worst() const { return worst_; }
  uint64_t calls() const { return calls_; }

 private:
  absl::btree_map<Duration, uint64_t> counts_;
  uint64_t calls_ = 0;
  Duration worst_ = {};
};

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_REPLAY_LATENCIES_H_
