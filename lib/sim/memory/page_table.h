#ifndef UNFRAG_LIB_SIM_MEMORY_PAGE_TABLE_H_
#define UNFRAG_LIB_SIM_MEMORY_PAGE_TABLE_H_

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <vector>

#include "absl/container/btree_map.h"
#include "lib/sim/base/ledger.h"
#include "lib/sim/base/scheduler.h"
#include "lib/sim/memory/bytes.h"
#include "lib/sim/memory/physical_memory.h"

namespace unfrag::sim {

// The memory that a device spends on reaching one mapping.
struct PageTableCharge {
  int device = 0;
  uint64_t bytes = 0;
};

struct Mapping {
  uint64_t size = 0;
  Allocation* allocation = nullptr;
  uint64_t reservation = 0;
  std::bitset<kMaxDevices> readers;
  std::bitset<kMaxDevices> writers;
  std::vector<PageTableCharge> charges;
  std::vector<Point> uses;  // Each timeline's last work through these addresses.
};

// A range that one piece of work reads or writes.
struct Touch {
  uint64_t address = 0;
  uint64_t size = 0;
  bool writes = false;
  int device = 0;
};

// The entry of an ordered map, from address to something with a size, that covers `address`.
template <typename Map>
auto FindCovering(Map& map, uint64_t address) {
  auto it = map.upper_bound(address);
  if (it == map.begin()) return map.end();
  --it;
  return address - it->first < it->second.size ? it : map.end();
}

// Device memory as work sees it: through mappings.
class PageTable {
 public:
  using Mappings = absl::btree_map<uint64_t, Mapping>;

  explicit PageTable(Ledger& ledger) : ledger_(ledger) {}

  // The driver refuses a bad copy or memset (rules 34, 35, 80); a bad kernel faults (rule 20).
  CUresult CheckCopy(const Touch& touch);
  CUresult CheckKernel(const Touch& touch);

  // Notes that `work` has been queued, and reports a race with earlier work (rule 22).
  void Record(const Touch& touch, Point work);

  // These skip what is no longer mapped, which was reported when it was unmapped.
  void Write(uint64_t address, const Run& run);
  void Write(uint64_t address, const Bytes& bytes);
  Bytes Read(uint64_t address, uint64_t size);

  Mappings& mappings() { return mappings_; }

 private:
  // Calls visit(mapping, offset, length) along the range. Returns false at the first hole.
  template <typename Visit>
  bool Walk(uint64_t address, uint64_t size, Visit visit) {
    for (auto it = FindCovering(mappings_, address); size > 0; ++it) {
      if (it == mappings_.end() || it->first > address) return false;
      const uint64_t offset = address - it->first;
      const uint64_t length = std::min(size, it->second.size - offset);
      visit(it->second, offset, length);
      address += length;
      size -= length;
    }
    return true;
  }

  Ledger& ledger_;
  Mappings mappings_;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_MEMORY_PAGE_TABLE_H_
