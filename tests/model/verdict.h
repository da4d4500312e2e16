#ifndef UNFRAG_TESTS_MODEL_VERDICT_H_
#define UNFRAG_TESTS_MODEL_VERDICT_H_

#include <string>

#include "absl/strings/str_cat.h"

// Notes the condition, and any further values, as the program's failure unless it holds.
#define UNFRAG_EXPECT(verdict, condition, ...) \
  ((condition) ||                              \
   (verdict).Fail(absl::StrCat("expected " #condition "\n" __VA_OPT__(, ) __VA_ARGS__)))
#define UNFRAG_EXPECT_EQ(verdict, a, b) UNFRAG_EXPECT(verdict, (a) == (b), a, " against ", b)

namespace unfrag::model {

// The first thing that went wrong. Its first line says what kind of failure it is.
class Verdict {
 public:
  bool ok() const { return failure_.empty(); }
  const std::string& failure() const { return failure_; }

  // Returns false.
  bool Fail(const std::string& text) {
    if (ok()) failure_ = text;
    return false;
  }

 private:
  std::string failure_;
};

}  // namespace unfrag::model

#endif  // UNFRAG_TESTS_MODEL_VERDICT_H_
