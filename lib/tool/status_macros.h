#ifndef UNFRAG_LIB_TOOL_STATUS_MACROS_H_
#define UNFRAG_LIB_TOOL_STATUS_MACROS_H_

#include <utility>

#include "absl/status/statusor.h"

// Returns the absl::Status `expression` if it is an error.
#define UNFRAG_PERF_TRY(expression)                                   \
  do {                                                                \
    if (absl::Status tried = (expression); !tried.ok()) return tried; \
  } while (false)

// Assigns the value of the absl::StatusOr `expression` to `target`, or returns its error.
#define UNFRAG_PERF_ASSIGN(target, expression) \
  UNFRAG_PERF_ASSIGN_VIA(UNFRAG_PERF_JOIN(result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarations.
#define UNFRAG_PERF_ASSIGN_VIA(result, target, expression) \
  auto result = (expression);                              \
  if (!result.ok()) return result.status();                \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define UNFRAG_PERF_JOIN(a, b) UNFRAG_PERF_JOIN_EXPANDED(a, b)
#define UNFRAG_PERF_JOIN_EXPANDED(a, b) a##b

#endif  // UNFRAG_LIB_TOOL_STATUS_MACROS_H_
