#ifndef UNFRAG_GROWABLE_BUFFER_H_
#define UNFRAG_GROWABLE_BUFFER_H_

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "unfrag/allocator.h"

namespace unfrag {

// A buffer that grows and shrinks in place: its address never changes and nothing is copied.
// One thread at a time may use a given buffer.
class GrowableBuffer {
 public:
  // Reserves addresses for `max_bytes`, and no memory yet.
  static absl::StatusOr<std::unique_ptr<GrowableBuffer>> Create(Allocator& allocator,
                                                                size_t max_bytes,
                                                                const std::string& tag = "");
  // Frees the buffer like a block: a stream that has used it must still exist, or be detached.
  ~GrowableBuffer();
  GrowableBuffer(const GrowableBuffer&) = delete;
  GrowableBuffer& operator=(const GrowableBuffer&) = delete;

  // Changes the size in the order of `stream`. Bytes below both sizes keep their values. Each
  // stream named here counts as using the buffer; other
  // streams that use the buffer are declared with Allocator::RecordUse(data(), stream).
  absl::Status Resize(size_t bytes, Stream stream = nullptr);

  void* data() const { return data_; }
  size_t size() const { return size_; }
  size_t max_size() const { return max_size_; }
  // The pool that holds this buffer alone, for Sleep and Wake.
  PoolId pool() const { return pool_; }

 private:
  GrowableBuffer() = default;

  std::weak_ptr<internal::Core> core_;
  PoolId pool_ = PoolId::kDefault;
  void* data_ = nullptr;
  size_t size_ = 0;
  size_t max_size_ = 0;
  std::string tag_;
};

}  // namespace unfrag

#endif  // UNFRAG_GROWABLE_BUFFER_H_
