// Tells an exporter when an importer has let go or died, with no open file for each export.
//
// A lease is a lock on one byte of a file of the exporter's. The lock belongs to an open file
// description, and so lasts while a descriptor, a message in a socket or a mapping refers to that.
// The importer maps the descriptor that it receives, and closes it.

#ifndef UNFRAG_LIB_CORE_ALLOCATOR_LEASES_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_LEASES_H_

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/core/base/file_descriptor.h"
#include "lib/core/base/units.h"

namespace unfrag::internal {

// The exporter's side.
class Leases {
 public:
  // Returns the descriptor to send. The lease lasts as long as anything refers to that.
  absl::StatusOr<FileDescriptor> Begin(Address block);
  // A block for each lease that has ended since the last call. Takes a system call for each lease.
  std::vector<Address> TakeEnded();
  bool empty() const { return blocks_.empty(); }

 private:
  // The kernel searches a file's locks one by one.
  static constexpr size_t kLeasesPerFile = 128;

  std::vector<FileDescriptor> files_;
  std::vector<Address> blocks_;  // By lease; null where there is none.
};

// The importer's side.
class HeldLease {
 public:
  explicit HeldLease(FileDescriptor received);
  ~HeldLease();
  HeldLease(const HeldLease&) = delete;
  HeldLease& operator=(const HeldLease&) = delete;

 private:
  void* mapping_;
  FileDescriptor descriptor_;  // Only if it cannot be mapped.
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_LEASES_H_
