#ifndef UNFRAG_LIB_CORE_ALLOCATOR_IMPORTS_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_IMPORTS_H_

#include <vector>

#include "absl/algorithm/container.h"
#include "absl/container/btree_map.h"
#include "lib/core/base/status.h"
#include "lib/core/driver/driver.h"

namespace unfrag::internal {

// Keeps the mappings of other processes' blocks open to this device and its peers.
class Imports {
 public:
  explicit Imports(const Driver& driver) : driver_(driver), readers_{driver.ordinal()} {}

  absl::Status Add(Range mapped) {
    UNFRAG_TRY(driver_.GrantAccess(mapped, readers_));
    ranges_[mapped.begin] = mapped;
    return absl::OkStatus();
  }
  // Before it is unmapped.
  void Remove(Range mapped) { ranges_.erase(mapped.begin); }

  absl::Status AddPeer(int ordinal) {
    if (absl::c_linear_search(readers_, ordinal)) return absl::OkStatus();
    for (const auto& [begin, range] : ranges_) UNFRAG_TRY(driver_.GrantAccess(range, {ordinal}));
    readers_.push_back(ordinal);
    return absl::OkStatus();
  }

 private:
  const Driver& driver_;
  std::vector<int> readers_;
  absl::btree_map<Address, Range> ranges_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_IMPORTS_H_
