#ifndef UNFRAG_LIB_CORE_BASE_FILE_DESCRIPTOR_H_
#define UNFRAG_LIB_CORE_BASE_FILE_DESCRIPTOR_H_

#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

#include "absl/status/status.h"

namespace unfrag::internal {

// Owns a POSIX file descriptor.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int fd) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~FileDescriptor() {
    if (valid()) close(fd_);
  }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// "`what`: the meaning of errno". The sanitizer's check needs a pipe, and files may have run out.
__attribute__((no_sanitize("vptr"))) inline absl::Status SystemError(absl::StatusCode code,
                                                                     const std::string& what) {
  return {code, what + ": " + std::generic_category().message(errno)};
}

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_BASE_FILE_DESCRIPTOR_H_
