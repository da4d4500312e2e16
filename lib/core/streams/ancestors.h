#ifndef UNFRAG_LIB_CORE_STREAMS_ANCESTORS_H_
#define UNFRAG_LIB_CORE_STREAMS_ANCESTORS_H_

#include <cstddef>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "lib/core/base/status.h"
#include "lib/core/driver/driver.h"

namespace unfrag::internal {

// Some nodes of a graph and all that they follow, found nearest first and only as far as need be.
class Ancestors {
 public:
  Ancestors(const Driver& driver, Driver::Nodes nodes)
      : driver_(driver), found_(nodes.begin(), nodes.end()), queue_(std::move(nodes)) {}

  // May miss a node that is far back.
  absl::StatusOr<bool> ContainAll(const Driver::Nodes& nodes) {
    constexpr size_t kMostVisits = 8192;
    for (CUgraphNode node : nodes) {
      while (!found_.contains(node)) {
        if (visited_ == queue_.size() || visited_ == kMostVisits) return false;
        UNFRAG_ASSIGN(const auto earlier, driver_.Dependencies(queue_[visited_++]));
        if (!earlier) continue;
        for (CUgraphNode next : *earlier) {
          if (found_.insert(next).second) queue_.push_back(next);
        }
      }
    }
    return true;
  }

 private:
  const Driver& driver_;
  absl::flat_hash_set<CUgraphNode> found_;
  Driver::Nodes queue_;
  size_t visited_ = 0;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_STREAMS_ANCESTORS_H_
