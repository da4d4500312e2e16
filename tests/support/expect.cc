#include "tests/support/expect.h"

#include "absl/strings/match.h"

namespace unfrag::test {
namespace {

// GoogleTest takes this exception to mean that the result has been reported.
[[noreturn]] void EndTest(testing::TestPartResult::Type type, const std::string& reason) {
  throw testing::AssertionException(testing::TestPartResult(type, "", 0, reason.c_str()));
}

}  // namespace

testing::AssertionResult IsError(const absl::Status& status, absl::StatusCode code,
                                 const std::string& words) {
  if (status.code() == code) return Mentions(std::string(status.message()), words);
  return testing::AssertionFailure() << "expected " << code << ", got " << status;
}

testing::AssertionResult Mentions(const std::string& text, const std::string& words) {
  return testing::AssertionResult(absl::StrContains(text, words))
         << "looked for \"" << words << "\" in: " << text;
}

void Skip(const std::string& reason) {
  [&] { GTEST_SKIP() << reason; }();
  EndTest(testing::TestPartResult::kSkip, reason);
}

void Must(const absl::Status& status, const char* file, int line) {
  if (status.ok()) return;
  ADD_FAILURE_AT(file, line) << status;
  EndTest(testing::TestPartResult::kFatalFailure, status.ToString());
}

}  // namespace unfrag::test
