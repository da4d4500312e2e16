#ifndef UNFRAG_CUDA_DEVICE_BUFFER_H_
#define UNFRAG_CUDA_DEVICE_BUFFER_H_

#include <cstddef>
#include <limits>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "unfrag/allocator.h"
#include "unfrag/cuda/default_stream.h"

namespace unfrag {

// Owns `size()` uninitialised elements on the device, and frees them in the order of the stream
// that they were allocated on. The allocator must outlive it. Needs no CUDA header.
template <typename T = std::byte>
class DeviceBuffer {
  static_assert(std::is_trivially_copyable_v<T>, "no constructor or destructor runs on the device");

 public:
  template <bool kPerThread = internal::kPerThreadByDefault>
  static absl::StatusOr<DeviceBuffer> Create(Allocator& allocator, size_t count,
                                             Stream stream = nullptr,
                                             const AllocateOptions& options = {}) {
    if (count > std::numeric_limits<size_t>::max() / sizeof(T)) {
      return absl::InvalidArgumentError("the size of the buffer in bytes overflows");
    }
    AllocateOptions aligned = options;
    if (aligned.alignment < alignof(T)) aligned.alignment = alignof(T);
    const absl::StatusOr<void*> block =
        allocator.Allocate(count * sizeof(T), internal::ResolveNull(stream, kPerThread), aligned);
    if (!block.ok()) return block.status();
    DeviceBuffer buffer;
    buffer.allocator_ = &allocator;
    buffer.data_ = static_cast<T*>(*block);
    buffer.size_ = count;
    return buffer;
  }

  DeviceBuffer() = default;
  DeviceBuffer(DeviceBuffer&& other) noexcept { Swap(other); }
  DeviceBuffer& operator=(DeviceBuffer&& other) noexcept {
    DeviceBuffer(std::move(other)).Swap(*this);
    return *this;
  }
  ~DeviceBuffer() {
    if (data_ != nullptr) allocator_->Free(data_).IgnoreError();
  }

  T* data() const { return data_; }
  size_t size() const { return size_; }
  size_t size_bytes() const { return size_ * sizeof(T); }

  // Declares that `stream` uses the buffer too, until it is freed.
  template <bool kPerThread = internal::kPerThreadByDefault>
  absl::Status RecordUse(Stream stream) const {
    if (data_ == nullptr) return absl::OkStatus();
    return allocator_->RecordUse(data_, internal::ResolveNull(stream, kPerThread));
  }

  // Leaves the buffer empty. The caller frees the block.
  [[nodiscard]] T* Release() {
    size_ = 0;
    return std::exchange(data_, nullptr);
  }

 private:
  void Swap(DeviceBuffer& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

  Allocator* allocator_ = nullptr;
  T* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace unfrag

#endif  // UNFRAG_CUDA_DEVICE_BUFFER_H_
