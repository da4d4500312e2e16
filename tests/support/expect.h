// Sizes and status checks for tests.

#ifndef UNFRAG_TESTS_SUPPORT_EXPECT_H_
#define UNFRAG_TESTS_SUPPORT_EXPECT_H_

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

// Both take an absl::Status or an absl::StatusOr.
#define EXPECT_OK(result) EXPECT_EQ(::unfrag::test::StatusOf(result), absl::OkStatus())
#define EXPECT_ERROR(result, code, words) \
  EXPECT_TRUE(                            \
      ::unfrag::test::IsError(::unfrag::test::StatusOf(result), absl::StatusCode::code, words))

namespace unfrag::test {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

testing::AssertionResult IsError(const absl::Status& status, absl::StatusCode code,
                                 const std::string& words);
testing::AssertionResult Mentions(const std::string& text, const std::string& words);

// These end the test, from however deep a call.
[[noreturn]] void Skip(const std::string& reason);
void Must(const absl::Status& status, const char* file = __builtin_FILE(),
          int line = __builtin_LINE());
template <typename T>
T Must(absl::StatusOr<T> result, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  Must(result.status(), file, line);
  return *std::move(result);
}

inline uint64_t AddressOf(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }
inline void* Offset(const void* pointer, uint64_t bytes) {
  return reinterpret_cast<void*>(AddressOf(pointer) + bytes);
}
inline bool Overlap(const void* a, uint64_t a_bytes, const void* b, uint64_t b_bytes) {
  return AddressOf(a) < AddressOf(b) + b_bytes && AddressOf(b) < AddressOf(a) + a_bytes;
}

}  // namespace unfrag::test

#endif  // UNFRAG_TESTS_SUPPORT_EXPECT_H_
