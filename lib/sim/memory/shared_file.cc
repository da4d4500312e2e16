#include "lib/sim/memory/shared_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "absl/strings/str_cat.h"

namespace unfrag::sim {
namespace {

constexpr uint64_t kFileMagic = 0x31'67'61'72'66'6e'75;

// The header follows the bytes, which keeps them page-aligned.
constexpr off_t kHeaderSize = sizeof(SharedFile::Header);

void FlipPoison(uint8_t* data, uint64_t size) {
  std::transform(data, data + size, data, [](uint8_t byte) { return byte ^ kPoison; });
}

}  // namespace

SharedFile::SharedFile(int descriptor, const Header& header)
    : descriptor_(descriptor), header_(header) {
  void* data = mmap(nullptr, header.size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (data != MAP_FAILED) data_ = static_cast<uint8_t*>(data);
}

SharedFile::~SharedFile() {
  if (data_ != nullptr) munmap(data_, header_.size);
  if (descriptor_ >= 0) close(descriptor_);
}

std::unique_ptr<SharedFile> SharedFile::Create(uint64_t size,
                                               const CUmemAllocationProp& properties) {
  std::random_device entropy;
  const Header header = {kFileMagic, std::uniform_int_distribution<uint64_t>()(entropy), size,
                         properties};
  const int descriptor = memfd_create("unfrag-sim", MFD_CLOEXEC);
  const bool written =
      pwrite(descriptor, &header, kHeaderSize, static_cast<off_t>(size)) == kHeaderSize;
  auto file = std::make_unique<SharedFile>(descriptor, header);
  return written && file->data_ != nullptr ? std::move(file) : nullptr;
}

std::unique_ptr<SharedFile> SharedFile::Open(int descriptor) {
  struct stat status = {};
  Header header = {};
  if (fstat(descriptor, &status) != 0 || status.st_size <= kHeaderSize) return nullptr;
  const off_t size = status.st_size - kHeaderSize;
  if (pread(descriptor, &header, kHeaderSize, size) != kHeaderSize) return nullptr;
  if (header.magic != kFileMagic || header.size != static_cast<uint64_t>(size)) return nullptr;
  auto file = std::make_unique<SharedFile>(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), header);
  return file->data_ != nullptr ? std::move(file) : nullptr;
}

int SharedFile::Export() const {
  // Unlike a duplicate, a reopened file has a lock of its own.
  const int exported =
      open(absl::StrCat("/proc/self/fd/", descriptor_).c_str(), O_RDWR | O_CLOEXEC);
  if (exported < 0 || flock(exported, LOCK_SH) == 0) return exported;
  close(exported);
  return -1;
}

bool SharedFile::HasExports() const {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) return true;
  flock(descriptor_, LOCK_UN);
  return false;
}

void SharedFile::Write(uint64_t offset, const Run& run) {
  run.CopyTo(data_ + offset);
  FlipPoison(data_ + offset, run.size);
}

void SharedFile::Read(uint64_t offset, uint64_t size, Bytes& out) const {
  auto buffer = std::make_shared<std::vector<uint8_t>>(data_ + offset, data_ + offset + size);
  FlipPoison(buffer->data(), size);
  out.push_back({.size = size, .buffer = std::move(buffer)});
}

}  // namespace unfrag::sim
