#include "lib/hosts/c/boundary.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <new>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace unfrag::c_abi {
namespace {

// An array, because a thread_local string would be gone before the static destructors run.
thread_local char last_error_text[4096];

// Above any struct of ours for good, and so a sign of an uninitialised one.
constexpr size_t kLargestStruct = 4096;

unfrag_status KeepError(unfrag_status code, absl::string_view text) {
  last_error_text[text.copy(last_error_text, sizeof(last_error_text) - 1)] = '\0';
  return code;
}

unfrag_status ToCCode(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kResourceExhausted:
      return UNFRAG_OUT_OF_MEMORY;
    case absl::StatusCode::kInvalidArgument:
      return UNFRAG_INVALID_ARGUMENT;
    case absl::StatusCode::kFailedPrecondition:
      return UNFRAG_FAILED_PRECONDITION;
    case absl::StatusCode::kUnavailable:
      return UNFRAG_UNAVAILABLE;
    case absl::StatusCode::kUnimplemented:
      return UNFRAG_UNIMPLEMENTED;
    default:
      return UNFRAG_INTERNAL;
  }
}

absl::StatusOr<size_t> DeclaredSize(const void* theirs) {
  if (theirs == nullptr) return NullError("struct pointer");
  size_t size = 0;
  std::memcpy(&size, theirs, sizeof(size));
  if (size < sizeof(size) || size > kLargestStruct || size % sizeof(size) != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("struct_size is ", size, ": set it to the sizeof of the struct"));
  }
  return size;
}

}  // namespace

unfrag_status Report(const absl::Status& error) noexcept {
  return KeepError(ToCCode(error.code()), error.message());
}

unfrag_status ReportCurrentException() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return KeepError(UNFRAG_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& exception) {
    return KeepError(UNFRAG_INTERNAL, exception.what());
  } catch (...) {
    return KeepError(UNFRAG_INTERNAL, "an unknown exception was thrown");
  }
}

absl::Status NullError(const char* what) {
  return absl::InvalidArgumentError(absl::StrCat("the ", what, " is null"));
}

absl::Status ReadSized(const void* theirs, void* ours, size_t our_size) {
  const absl::StatusOr<size_t> their_size = DeclaredSize(theirs);
  if (!their_size.ok()) return their_size.status();
  const size_t common = std::min(our_size, *their_size);
  const auto* bytes = static_cast<const char*>(theirs);
  if (std::any_of(bytes + common, bytes + *their_size, [](char byte) { return byte != 0; })) {
    return absl::InvalidArgumentError("a struct sets fields that unfrag " UNFRAG_VERSION_TEXT
                                      " does not have");
  }
  std::memset(ours, 0, our_size);
  std::memcpy(ours, theirs, common);
  return absl::OkStatus();
}

absl::Status WriteSized(const void* ours, size_t our_size, void* theirs) {
  const absl::StatusOr<size_t> their_size = DeclaredSize(theirs);
  if (!their_size.ok()) return their_size.status();
  std::memset(theirs, 0, *their_size);
  std::memcpy(theirs, ours, std::min(our_size, *their_size));
  std::memcpy(theirs, &*their_size, sizeof(size_t));
  return absl::OkStatus();
}

}  // namespace unfrag::c_abi

const char* unfrag_last_error() { return unfrag::c_abi::last_error_text; }

const char* unfrag_version() { return UNFRAG_VERSION_TEXT; }
