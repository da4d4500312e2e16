#include "lib/core/allocator/leases.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace unfrag::internal {
namespace {

struct flock LockOn(size_t byte, int16_t type) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(byte), .l_len = 1};
}

absl::Status LeaseError() {
  return SystemError(absl::StatusCode::kResourceExhausted, "cannot export the block");
}

}  // namespace

absl::StatusOr<FileDescriptor> Leases::Begin(Address block) {
  const size_t lease = std::find(blocks_.begin(), blocks_.end(), Address()) - blocks_.begin();
  if (lease / kLeasesPerFile == files_.size()) {
    FileDescriptor file(memfd_create("unfrag-leases", MFD_CLOEXEC));
    if (!file.valid()) return LeaseError();
    files_.push_back(std::move(file));
  }
  // Unlike dup, this makes a new description.
  const std::string path = absl::StrCat("/proc/self/fd/", files_[lease / kLeasesPerFile].get());
  FileDescriptor descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct flock lock = LockOn(lease % kLeasesPerFile, F_RDLCK);
  if (!descriptor.valid() || fcntl(descriptor.get(), F_OFD_SETLK, &lock) != 0) return LeaseError();
  blocks_.resize(std::max(blocks_.size(), lease + 1));
  blocks_[lease] = block;
  return descriptor;
}

std::vector<Address> Leases::TakeEnded() {
  std::vector<Address> ended;
  for (size_t lease = 0; lease < blocks_.size(); ++lease) {
    if (blocks_[lease] == Address()) continue;
    struct flock lock = LockOn(lease % kLeasesPerFile, F_WRLCK);
    const int result = fcntl(files_[lease / kLeasesPerFile].get(), F_OFD_GETLK, &lock);
    if (result == 0 && lock.l_type == F_UNLCK) ended.push_back(std::exchange(blocks_[lease], {}));
  }
  while (!blocks_.empty() && blocks_.back() == Address()) blocks_.pop_back();
  files_.resize((blocks_.size() + kLeasesPerFile - 1) / kLeasesPerFile);
  return ended;
}

HeldLease::HeldLease(FileDescriptor received)
    : mapping_(mmap(nullptr, 1, PROT_NONE, MAP_SHARED, received.get(), 0)) {
  if (mapping_ == MAP_FAILED) {
    descriptor_ = std::move(received);
  } else {
    madvise(mapping_, 1, MADV_DONTFORK);  // A forked child cannot use the block.
  }
}

HeldLease::~HeldLease() {
  if (mapping_ != MAP_FAILED) munmap(mapping_, 1);
}

}  // namespace unfrag::internal
