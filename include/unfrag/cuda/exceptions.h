// For the adapters whose interfaces can fail only by throwing.

#ifndef UNFRAG_CUDA_EXCEPTIONS_H_
#define UNFRAG_CUDA_EXCEPTIONS_H_

#include <new>
#include <stdexcept>
#include <string>

#include "absl/status/statusor.h"

namespace unfrag {

// A std::bad_alloc that says where the memory went.
class OutOfMemoryError : public std::bad_alloc {
 public:
  // NOLINTNEXTLINE(bugprone-throw-keyword-missing): it only holds the text.
  explicit OutOfMemoryError(const std::string& text) : text_(text) {}
  const char* what() const noexcept override { return text_.what(); }

 private:
  std::runtime_error text_;  // Unlike a string, it is copied without throwing.
};

namespace internal {

inline void* BlockOrThrow(const absl::StatusOr<void*>& block) {
  if (block.ok()) return *block;
  const std::string text(block.status().message());
  if (absl::IsResourceExhausted(block.status())) throw OutOfMemoryError(text);
  if (absl::IsInvalidArgument(block.status())) throw std::invalid_argument(text);
  throw std::runtime_error(text);
}

}  // namespace internal
}  // namespace unfrag

#endif  // UNFRAG_CUDA_EXCEPTIONS_H_
