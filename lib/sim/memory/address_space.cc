#include "lib/sim/memory/address_space.h"

#include <algorithm>
#include <bit>
#include <vector>

namespace unfrag::sim {
namespace {

constexpr uint64_t kDefaultAlignment = 2 * kMiB;

size_t Share(size_t count, AddressSpace::Extent extent) {
  return extent == AddressSpace::Extent::kAll ? count : count / 2;
}

}  // namespace

// Freed addresses come back soon, as they do on a GPU.
uint64_t AddressSpace::Place(Reservation reservation, uint64_t alignment) {
  uint64_t address = RoundUp(search_from_, alignment);
  for (auto it = reservations_.lower_bound(search_from_);
       it != reservations_.end() && it->first < address + reservation.size; ++it) {
    address = std::max(address, RoundUp(it->first + it->second.size, alignment));
  }
  reservations_[address] = reservation;
  search_from_ = address + reservation.size;
  return address;
}

void AddressSpace::Vacate(uint64_t address) {
  const auto next = reservations_.erase(reservations_.find(address));
  uint64_t gap = kFirstDeviceAddress + kDefaultAlignment;
  if (next != reservations_.begin()) gap = std::prev(next)->first + std::prev(next)->second.size;
  search_from_ = std::min(search_from_, gap);
}

CUresult AddressSpace::Reserve(uint64_t size, uint64_t alignment, uint64_t hint, uint64_t flags,
                               CUdeviceptr& address) {
  const Settings& settings = ledger_.settings;
  if (settings.vmm != Support::kYes) return CUDA_ERROR_NOT_SUPPORTED;
  if (size == 0 || size % settings.granularity != 0) {
    return ledger_.Breach(2, absl::StrCat("size ", size, " is not a multiple of the granularity"));
  }
  if (flags != 0 || (alignment != 0 && !std::has_single_bit(alignment))) {
    return ledger_.Breach(2, "the alignment must be zero or a power of two, and flags zero");
  }
  alignment = std::max(alignment, kDefaultAlignment);
  // A valid hint is ignored, which a driver is free to do (rule 4).
  if (hint % alignment != 0) return ledger_.Breach(3, absl::StrCat("misaligned hint ", Hex(hint)));
  if (size > settings.max_reservation || reserved_bytes_ + size > settings.address_space ||
      alignment > kFirstDeviceAddress) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  address = Place({size}, std::max(alignment, settings.granularity));
  reserved_bytes_ += size;
  return CUDA_SUCCESS;
}

CUresult AddressSpace::Free(uint64_t address, uint64_t size) {
  const auto it = reservations_.find(address);
  if (it == reservations_.end() || it->second.size != size || it->second.plain) {
    return ledger_.Breach(6, RangeText(address, size) + " are not one whole reservation");
  }
  const auto mapping = mappings_.lower_bound(address);
  if (mapping != mappings_.end() && mapping->first < address + size) {
    return ledger_.Breach(6, Hex(mapping->first) + " is still mapped");
  }
  Vacate(address);
  reserved_bytes_ -= size;
  return CUDA_SUCCESS;
}

CUresult AddressSpace::Map(uint64_t address, uint64_t size, uint64_t offset,
                           CUmemGenericAllocationHandle handle, uint64_t flags) {
  Allocation* allocation = nullptr;
  UNFRAG_SIM_TRY(physical_.Find(handle, allocation));
  if (size == 0 || (address | size) % ledger_.settings.granularity != 0 || flags != 0) {
    return ledger_.Breach(16, RangeText(address, size) + " are misaligned, or flags are set");
  }
  const auto reservation = FindCovering(reservations_, address);
  if (reservation == reservations_.end() || reservation->second.plain) {
    return ledger_.Breach(16, Hex(address) + " is not reserved");
  }
  if (offset != 0 || size != allocation->size) {
    return ledger_.Breach(17, "a handle maps whole or not at all", CUDA_ERROR_NOT_SUPPORTED);
  }
  if (address + size > reservation->first + reservation->second.size) {
    return ledger_.Breach(19, RangeText(address, size) + " run past their reservation");
  }
  const auto next = mappings_.lower_bound(address + size);
  if (next != mappings_.begin() &&
      std::prev(next)->first + std::prev(next)->second.size > address) {
    return ledger_.Breach(18, RangeText(address, size) + " overlap a mapping");
  }
  mappings_.emplace_hint(next, address, Mapping{size, allocation, reservation->first});
  ++allocation->mappings;
  ++ledger_.totals.map;
  return CUDA_SUCCESS;
}

CUresult AddressSpace::FindWholeMappings(uint64_t address, uint64_t size, int hole_rule,
                                         int part_rule, int crossing_rule, Span& span) {
  const auto breach = [&](int rule, const char* problem) {
    return ledger_.Breach(rule, RangeText(address, size) + problem);
  };
  if (size == 0) return breach(hole_rule, " are an empty range");
  span = {FindCovering(mappings_, address)};
  uint64_t covered = 0;
  for (auto it = span.first; covered < size; ++it, ++span.count) {
    if (it == mappings_.end() || it->first > address + covered ||
        it->second.allocation->origin == Allocation::Origin::kMemAlloc) {
      return breach(hole_rule, " are not all mapped");
    }
    if (it->first < address || it->second.size > size - covered) {
      return breach(part_rule, " cover part of a mapping");
    }
    if (it->second.reservation != span.first->second.reservation) {
      return breach(crossing_rule, " cross reservations");
    }
    covered += it->second.size;
  }
  return CUDA_SUCCESS;
}

CUresult AddressSpace::CheckGrant(const CUmemAccessDesc& grant, const Allocation& allocation) {
  const Settings& settings = ledger_.settings;
  const int device = grant.location.id;
  if (grant.location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
      (grant.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE &&
       grant.flags != CU_MEM_ACCESS_FLAGS_PROT_READ &&
       grant.flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)) {
    return ledger_.Breach(23, "bad location type or access flags");
  }
  const bool is_peer = allocation.on_device() && device != allocation.device();
  if (!settings.HasDevice(device) || (is_peer && !settings.peers)) {
    return ledger_.Breach(
        25, absl::StrCat("device ", device, " cannot reach device ", allocation.device()),
        CUDA_ERROR_INVALID_DEVICE);
  }
  const bool wants_rdma = allocation.properties.allocFlags.gpuDirectRDMACapable != 0;
  return wants_rdma && settings.rdma == Support::kRefused ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

bool AddressSpace::ChargePageTables(Mapping& mapping, int device) {
  const uint64_t bytes = ledger_.settings.page_tables;
  const auto paid = [&](const PageTableCharge& charge) { return charge.device == device; };
  if (bytes == 0 || std::any_of(mapping.charges.begin(), mapping.charges.end(), paid)) return true;
  if (!physical_.TakePageTables(device, bytes)) return false;
  mapping.charges.push_back({device, bytes});
  return true;
}

CUresult AddressSpace::Grant(uint64_t address, Mapping& mapping, const CUmemAccessDesc& grant) {
  const int type = grant.location.type;
  if (type == kHostLocation || type == kHostNumaLocation) {
    // Accepted, but to no effect: the host still cannot reach a simulated address.
    if (!mapping.allocation->on_device()) return CUDA_SUCCESS;
    return ledger_.Breach(76, "the host cannot be given access to a device chunk");
  }
  UNFRAG_SIM_TRY(CheckGrant(grant, *mapping.allocation));
  const int device = grant.location.id;
  const bool reads = grant.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
  const bool writes = grant.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  if (reads && !mapping.readers[device] && !ChargePageTables(mapping, device)) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  if ((mapping.readers[device] && !reads) || (mapping.writers[device] && !writes)) {
    CheckUnused(address, mapping, device);
  }
  mapping.readers[device] = reads;
  mapping.writers[device] = writes;
  return CUDA_SUCCESS;
}

CUresult AddressSpace::SetAccess(uint64_t address, uint64_t size,
                                 std::span<const CUmemAccessDesc> grants, Extent extent) {
  if (grants.empty()) return ledger_.Breach(23, "no access descriptors");
  Span span;
  UNFRAG_SIM_TRY(FindWholeMappings(address, size, 23, 24, 24, span));
  auto it = span.first;
  for (size_t left = span.count; left > 0; --left, ++it) {
    if (it->second.allocation->on_device() != span.first->second.allocation->on_device()) {
      return ledger_.Breach(75, RangeText(address, size) + " hold both device and host chunks");
    }
  }
  it = span.first;
  for (size_t left = Share(span.count, extent); left > 0; --left, ++it) {
    for (const CUmemAccessDesc& grant : grants) UNFRAG_SIM_TRY(Grant(it->first, it->second, grant));
    ++ledger_.totals.access;
  }
  return CUDA_SUCCESS;
}

// Work that happens to have ended is a breach too, if the host could not know it.
void AddressSpace::CheckUnused(uint64_t address, const Mapping& mapping, int device) {
  for (const Point use : mapping.uses) {
    if (use.Seen() || (device != Scheduler::kAllDevices && use.timeline->device != device))
      continue;
    const std::string text =
        absl::StrCat("the host has not seen the end of work on stream ", use.timeline->stream_id,
                     " that uses the mapping of ", RangeText(address, mapping.size));
    use.Done() ? ledger_.Breach(28, text) : ledger_.Fault(28, text);
  }
}

PageTable::Mappings::iterator AddressSpace::Remove(PageTable::Mappings::iterator mapping) {
  Allocation& allocation = *mapping->second.allocation;
  --allocation.mappings;
  for (const PageTableCharge& charge : mapping->second.charges) {
    physical_.ReturnPageTables(charge.device, charge.bytes);
  }
  physical_.Collect(allocation);
  return mappings_.erase(mapping);
}

CUresult AddressSpace::Unmap(uint64_t address, uint64_t size, Extent extent) {
  Span span;
  UNFRAG_SIM_TRY(FindWholeMappings(address, size, 27, 26, 27, span));
  auto it = span.first;
  for (size_t left = Share(span.count, extent); left > 0; --left) {
    CheckUnused(it->first, it->second, Scheduler::kAllDevices);
    it = Remove(it);
    ++ledger_.totals.unmap;
  }
  return CUDA_SUCCESS;
}

CUresult AddressSpace::AllocatePlain(int device, uint64_t size, CUdeviceptr& address) {
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  Allocation* allocation = physical_.CreatePlain(device, size);
  if (allocation == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  address = Place({allocation->size, true}, size > kMiB ? kDefaultAlignment : 512);
  Mapping& mapping = mappings_[address] = {size, allocation, address};
  mapping.writers = mapping.readers.set();
  ++allocation->mappings;
  ++plain_count_;
  return CUDA_SUCCESS;
}

CUresult AddressSpace::FreePlain(uint64_t address) {
  const auto it = reservations_.find(address);
  if (it == reservations_.end() || !it->second.plain) return CUDA_ERROR_INVALID_VALUE;
  const auto mapping = mappings_.find(address);
  CheckUnused(address, mapping->second, Scheduler::kAllDevices);
  Remove(mapping);
  Vacate(address);
  --plain_count_;
  return CUDA_SUCCESS;
}

void AddressSpace::FreeAllPlain(int device) {
  std::vector<uint64_t> addresses;
  for (const auto& [address, mapping] : mappings_) {
    const Allocation& allocation = *mapping.allocation;
    if (allocation.origin == Allocation::Origin::kMemAlloc && allocation.device() == device) {
      addresses.push_back(address);
    }
  }
  for (const uint64_t address : addresses) FreePlain(address);
}

}  // namespace unfrag::sim
