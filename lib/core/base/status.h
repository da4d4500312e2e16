#ifndef UNFRAG_LIB_CORE_BASE_STATUS_H_
#define UNFRAG_LIB_CORE_BASE_STATUS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define UNFRAG_TRY(expression)                                        \
  do {                                                                \
    if (absl::Status tried = (expression); !tried.ok()) return tried; \
  } while (false)

// UNFRAG_ASSIGN(auto value, Make()) unwraps a StatusOr, or returns its error.
#define UNFRAG_ASSIGN(target, expression) \
  UNFRAG_ASSIGN_VIA(UNFRAG_PASTE(result_, __LINE__), target, expression)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define UNFRAG_ASSIGN_VIA(result, target, expression) \
  auto result = (expression);                         \
  if (!result.ok()) return result.status();           \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define UNFRAG_PASTE(a, b) UNFRAG_PASTE_EXPANDED(a, b)
#define UNFRAG_PASTE_EXPANDED(a, b) a##b

// For audits: returns an error that quotes the invariant if it does not hold.
#define UNFRAG_AUDIT(invariant)                                                \
  do {                                                                         \
    if (!(invariant)) return absl::InternalError("audit failed: " #invariant); \
  } while (false)

namespace unfrag::internal {

// For clean-up that has no later chance: gets past a passing fault.
template <typename Step>
absl::Status Retry(Step step, int tries = 4) {
  absl::Status status = step();
  for (int i = 1; i < tries && !status.ok(); ++i) status = step();
  return status;
}

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_BASE_STATUS_H_
