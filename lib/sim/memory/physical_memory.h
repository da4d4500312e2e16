#ifndef UNFRAG_LIB_SIM_MEMORY_PHYSICAL_MEMORY_H_
#define UNFRAG_LIB_SIM_MEMORY_PHYSICAL_MEMORY_H_

#include <cuda.h>

#include <array>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "lib/sim/base/handles.h"
#include "lib/sim/base/ledger.h"
#include "lib/sim/memory/contents.h"
#include "lib/sim/memory/race_detector.h"

namespace unfrag::sim {

// Missing from the oldest supported headers.
inline constexpr int kHostLocation = 2;
inline constexpr int kHostNumaLocation = 3;
inline constexpr int kCurrentNumaLocation = 4;

struct Allocation {
  enum class Origin { kCreated, kImported, kMemAlloc };

  bool on_device() const { return properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE; }
  int device() const { return on_device() ? properties.location.id : 0; }  // Rule 78.

  uint64_t handle = 0;  // Also the physical address of its first byte.
  uint64_t size = 0;
  CUmemAllocationProp properties = {};
  Origin origin = Origin::kCreated;
  uint64_t references = 0;
  uint64_t mappings = 0;
  Contents contents;
  RaceDetector races;
};

// The devices' memory and the host's, and the handles to it (rules 7 to 15, 39 and 66 to 73).
class PhysicalMemory {
 public:
  struct Usage {
    uint64_t bytes = 0;
    uint64_t peak = 0;
  };

  explicit PhysicalMemory(Ledger& ledger) : ledger_(ledger) {}

  CUresult CheckProperties(const CUmemAllocationProp* properties);
  CUresult Create(uint64_t size, const CUmemAllocationProp* properties, uint64_t flags,
                  CUmemGenericAllocationHandle& handle);
  CUresult Find(CUmemGenericAllocationHandle handle, Allocation*& allocation);
  CUresult Release(CUmemGenericAllocationHandle handle);
  CUresult Export(CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                  int& descriptor);
  CUresult Import(int descriptor, CUmemGenericAllocationHandle& handle);

  // The backing of a cuMemAlloc, kept by its mapping alone. Null if the device is full.
  Allocation* CreatePlain(int device, uint64_t size);

  // Frees the allocation once no reference, mapping or export keeps it (rule 13).
  void Collect(Allocation& allocation);
  // Another process can end an export at any time, so this precedes every look at the usage.
  void CollectEndedExports();

  // Page tables take from a device's free memory, but are no part of its usage.
  bool TakePageTables(int device, uint64_t bytes);
  void ReturnPageTables(int device, uint64_t bytes) { page_tables_[device] -= bytes; }
  uint64_t PageTableBytes() const;

  uint64_t FreeBytes(int device);
  const Usage& usage() const { return total_; }
  const Usage& usage(int device) const { return usage_[device]; }
  const Usage& host_usage() const { return host_; }
  size_t allocation_count() const { return allocations_.size(); }
  void ResetPeaks();

 private:
  void Reclaim(int device, uint64_t wanted);
  CUresult CheckHostLocation(const CUmemAllocationProp& properties);
  uint64_t FreeHostBytes();
  absl::InlinedVector<Usage*, 2> AccountsOf(const Allocation& allocation);
  Allocation& Add(uint64_t size, const CUmemAllocationProp& properties, Allocation::Origin origin);
  void Remove(Allocation& allocation);
  void Share(Allocation& allocation, std::unique_ptr<SharedFile> file);

  Ledger& ledger_;
  Registry<uint64_t, Allocation> allocations_;
  absl::flat_hash_map<uint64_t, Allocation*> by_file_identity_;
  std::vector<Allocation*> kept_by_exports_;
  std::array<Usage, kMaxDevices> usage_;
  Usage total_;
  Usage host_;
  std::array<uint64_t, kMaxDevices> page_tables_ = {};
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_MEMORY_PHYSICAL_MEMORY_H_
