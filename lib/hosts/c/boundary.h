// What every C function does at the border: check pointers, stop exceptions, keep the error's
// text, and copy structs whose size may be that of another release.

#ifndef UNFRAG_LIB_HOSTS_C_BOUNDARY_H_
#define UNFRAG_LIB_HOSTS_C_BOUNDARY_H_

#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "lib/hosts/c/overflow_watch.h"
#include "unfrag/allocator.h"
#include "unfrag/c_api.h"

struct unfrag_allocator {
  std::unique_ptr<unfrag::Allocator> object;
  bool shared = false;
  std::mutex watch_mutex;
  unfrag::internal::OverflowWatch watch;
};

namespace unfrag::c_abi {

// These keep the text for unfrag_last_error and return the code.
unfrag_status Report(const absl::Status& error) noexcept;
unfrag_status ReportCurrentException() noexcept;

absl::Status NullError(const char* what);

// Runs `body`, which returns a Status.
template <typename Body>
unfrag_status Guard(Body body) noexcept {
  try {
    const absl::Status status = body();
    return status.ok() ? UNFRAG_OK : Report(status);
  } catch (...) {
    return ReportCurrentException();
  }
}

// Runs `body`, which returns a StatusOr, and stores its value.
template <typename Result, typename Body>
unfrag_status GuardInto(Result* result, Body body) noexcept {
  return Guard([&]() -> absl::Status {
    if (result == nullptr) return NullError("result pointer");
    *result = Result{};
    absl::StatusOr<Result> value = body();
    if (!value.ok()) return std::move(value).status();
    *result = *value;
    return absl::OkStatus();
  });
}

// The same two, for a `body` that takes the object behind a handle.
template <typename Handle, typename Body>
unfrag_status Call(Handle* handle, Body body) noexcept {
  return Guard([&] { return handle ? body(*handle->object) : NullError("handle"); });
}

template <typename Handle, typename Result, typename Body>
unfrag_status CallInto(Handle* handle, Result* result, Body body) noexcept {
  return GuardInto(result, [&]() -> absl::StatusOr<Result> {
    if (handle == nullptr) return NullError("handle");
    return body(*handle->object);
  });
}

// Puts a newly made object behind a handle.
template <typename Handle, typename Object>
absl::StatusOr<Handle*> NewHandle(absl::StatusOr<std::unique_ptr<Object>> object) {
  if (!object.ok()) return object.status();
  return new Handle{*std::move(object)};
}

absl::Status ReadSized(const void* theirs, void* ours, size_t our_size);
absl::Status WriteSized(const void* ours, size_t our_size, void* theirs);

// Reads a caller's struct. Fields that it lacks become zero; fields that we lack must be zero.
template <typename Struct>
absl::Status ReadStruct(const Struct* theirs, Struct& ours) {
  if (theirs == nullptr || theirs->struct_size != sizeof(Struct)) {
    return ReadSized(theirs, &ours, sizeof(Struct));
  }
  ours = *theirs;
  return absl::OkStatus();
}

// Fills as much of a caller's struct as it has. Fields that we lack become zero.
template <typename Struct>
absl::Status WriteStruct(const Struct& ours, Struct* theirs) {
  return WriteSized(&ours, sizeof(Struct), theirs);
}

inline std::string TextOrEmpty(const char* text) { return text ? text : ""; }

}  // namespace unfrag::c_abi

#endif  // UNFRAG_LIB_HOSTS_C_BOUNDARY_H_
