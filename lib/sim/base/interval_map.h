#ifndef UNFRAG_LIB_SIM_BASE_INTERVAL_MAP_H_
#define UNFRAG_LIB_SIM_BASE_INTERVAL_MAP_H_

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>

#include "absl/container/btree_map.h"

namespace unfrag::sim {

// Values for disjoint half-open intervals. The cost does not depend on an interval's length.
template <typename Value>
class IntervalMap {
 public:
  void Assign(uint64_t begin, uint64_t end, Value value) {
    auto it = by_end_.upper_bound(begin);
    if (it != by_end_.end() && it->second.begin < begin) {
      Entry head = it->second;
      it->second.begin = begin;
      it = std::next(by_end_.emplace_hint(it, begin, std::move(head)));
    }
    while (it != by_end_.end() && it->first < end) it = by_end_.erase(it);
    if (it != by_end_.end() && it->first == end) {
      it->second = {begin, std::move(value)};
      return;
    }
    if (it != by_end_.end()) it->second.begin = std::max(it->second.begin, end);
    by_end_.emplace_hint(it, end, Entry{begin, std::move(value)});
  }

  // Calls visit(begin, end, value) for each interval, clipped to the given one, in order.
  template <typename Visit>
  void ForEach(uint64_t begin, uint64_t end, Visit visit) const {
    for (auto it = by_end_.upper_bound(begin); it != by_end_.end() && it->second.begin < end;
         ++it) {
      visit(std::max(begin, it->second.begin), std::min(end, it->first), it->second.value);
    }
  }

  void Clear() { by_end_.clear(); }

 private:
  struct Entry {
    uint64_t begin;
    Value value;
  };
  absl::btree_map<uint64_t, Entry> by_end_;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_BASE_INTERVAL_MAP_H_
