#include "lib/sim/memory/shared_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"

namespace unfrag::sim {
namespace {

constexpr uint64_t kFileMagic = 0x31'67'61'72'66'6e'75;

// A slice is a header, and then the bytes. This much room keeps both aligned to any page size.
constexpr off_t kHeaderRoom = 64 << 10;
constexpr ssize_t kHeaderSize = sizeof(SharedFile::Header);

off_t SliceSize(uint64_t bytes) {
  return (static_cast<off_t>(bytes) + 2 * kHeaderRoom - 1) / kHeaderRoom * kHeaderRoom;
}

struct flock LockOn(off_t slice, int16_t type) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = slice, .l_len = 1};
}

void FlipPoison(uint8_t* data, uint64_t size) {
  std::transform(data, data + size, data, [](uint8_t byte) { return byte ^ kPoison; });
}

}  // namespace

struct SharedFile::WholeFile {
  ~WholeFile() { close(descriptor); }

  const int descriptor = memfd_create("unfrag-sim", MFD_CLOEXEC);
  off_t size = 0;
};

SharedFile::SharedFile(int descriptor, off_t slice, const Header& header)
    : slice_(slice), header_(header) {
  void* data = mmap(nullptr, header.size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor,
                    slice + kHeaderRoom);
  if (data != MAP_FAILED) data_ = static_cast<uint8_t*>(data);
}

SharedFile::~SharedFile() {
  if (data_ != nullptr) munmap(data_, header_.size);
  if (whole_ != nullptr && !HasExports()) {
    fallocate(whole_->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, slice_,
              SliceSize(header_.size));
  }
}

std::unique_ptr<SharedFile> SharedFile::Create(uint64_t size,
                                               const CUmemAllocationProp& properties) {
  static auto& current = *new std::weak_ptr<WholeFile>;
  std::shared_ptr<WholeFile> whole = current.lock();
  if (whole == nullptr) current = whole = std::make_shared<WholeFile>();

  std::random_device entropy;
  const Header header = {kFileMagic, std::uniform_int_distribution<uint64_t>()(entropy), size,
                         properties};
  const off_t slice = std::exchange(whole->size, whole->size + SliceSize(size));
  if (ftruncate(whole->descriptor, whole->size) != 0 ||
      pwrite(whole->descriptor, &header, kHeaderSize, slice) != kHeaderSize) {
    return nullptr;
  }
  auto file = std::make_unique<SharedFile>(whole->descriptor, slice, header);
  file->whole_ = std::move(whole);
  return file->data_ != nullptr ? std::move(file) : nullptr;
}

std::unique_ptr<SharedFile> SharedFile::Open(int descriptor) {
  const off_t slice = lseek(descriptor, 0, SEEK_CUR);
  Header header = {};
  if (pread(descriptor, &header, kHeaderSize, slice) != kHeaderSize || header.magic != kFileMagic)
    return nullptr;
  auto file = std::make_unique<SharedFile>(descriptor, slice, header);
  return file->data_ != nullptr ? std::move(file) : nullptr;
}

int SharedFile::Export() const {
  if (whole_ == nullptr) return -1;
  // Unlike a duplicate, a reopened file has a position and locks of its own.
  const int exported =
      open(absl::StrCat("/proc/self/fd/", whole_->descriptor).c_str(), O_RDWR | O_CLOEXEC);
  if (exported < 0) return -1;
  struct flock lock = LockOn(slice_, F_RDLCK);
  if (lseek(exported, slice_, SEEK_SET) == slice_ && fcntl(exported, F_OFD_SETLK, &lock) == 0)
    return exported;
  close(exported);
  return -1;
}

bool SharedFile::HasExports() const {
  struct flock lock = LockOn(slice_, F_WRLCK);
  return fcntl(whole_->descriptor, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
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
