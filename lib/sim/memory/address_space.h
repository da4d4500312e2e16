#ifndef UNFRAG_LIB_SIM_MEMORY_ADDRESS_SPACE_H_
#define UNFRAG_LIB_SIM_MEMORY_ADDRESS_SPACE_H_

#include <cuda.h>

#include <cstdint>
#include <span>

#include "absl/container/btree_map.h"
#include "lib/sim/base/ledger.h"
#include "lib/sim/memory/page_table.h"
#include "lib/sim/memory/physical_memory.h"

namespace unfrag::sim {

// Device addresses lie above every host address, so the host faults if it dereferences one.
inline constexpr uint64_t kFirstDeviceAddress = uint64_t{1} << 48;

// Reservations, and the calls that change the page table (rules 2 to 6, 16 to 28, 75 and 76).
class AddressSpace {
 public:
  struct Reservation {
    uint64_t size = 0;
    bool plain = false;  // Made by cuMemAlloc.
  };

  // How much of a range a call gets through before an injected failure.
  enum class Extent { kAll, kHalf };

  AddressSpace(Ledger& ledger, PhysicalMemory& physical, PageTable& pages)
      : ledger_(ledger), physical_(physical), mappings_(pages.mappings()) {}

  CUresult Reserve(uint64_t size, uint64_t alignment, uint64_t hint, uint64_t flags,
                   CUdeviceptr& address);
  CUresult Free(uint64_t address, uint64_t size);
  CUresult Map(uint64_t address, uint64_t size, uint64_t offset,
               CUmemGenericAllocationHandle handle, uint64_t flags);
  CUresult SetAccess(uint64_t address, uint64_t size, std::span<const CUmemAccessDesc> grants,
                     Extent extent);
  CUresult Unmap(uint64_t address, uint64_t size, Extent extent);

  CUresult AllocatePlain(int device, uint64_t size, CUdeviceptr& address);
  CUresult FreePlain(uint64_t address);
  void FreeAllPlain(int device);

  const absl::btree_map<uint64_t, Reservation>& reservations() const { return reservations_; }
  uint64_t reserved_bytes() const { return reserved_bytes_; }
  size_t plain_count() const { return plain_count_; }

 private:
  struct Span {
    PageTable::Mappings::iterator first;
    size_t count = 0;
  };

  uint64_t Place(Reservation reservation, uint64_t alignment);
  void Vacate(uint64_t address);
  CUresult FindWholeMappings(uint64_t address, uint64_t size, int hole_rule, int part_rule,
                             int crossing_rule, Span& span);
  CUresult CheckGrant(const CUmemAccessDesc& grant, const Allocation& allocation);
  CUresult Grant(uint64_t address, Mapping& mapping, const CUmemAccessDesc& grant);
  bool ChargePageTables(Mapping& mapping, int device);
  void CheckUnused(uint64_t address, const Mapping& mapping, int device);
  PageTable::Mappings::iterator Remove(PageTable::Mappings::iterator mapping);

  Ledger& ledger_;
  PhysicalMemory& physical_;
  PageTable::Mappings& mappings_;
  absl::btree_map<uint64_t, Reservation> reservations_;
  // Starts off any large boundary, so that no alignment comes by luck.
  uint64_t search_from_ = kFirstDeviceAddress + 2 * kMiB;
  uint64_t reserved_bytes_ = 0;
  size_t plain_count_ = 0;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_MEMORY_ADDRESS_SPACE_H_
