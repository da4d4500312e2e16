#include "lib/core/space/size_bins.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>

namespace unfrag::internal {
namespace {

constexpr int kEveryCandidate = std::numeric_limits<int>::max();

TEST(SizeBinsTest, AFullSearchFindsAFitWithinABinOfTheBest) {
  std::mt19937_64 random(1);
  const auto any_size = [&] { return kBlockStep * (1 + (random() >> (26 + random() % 38))); };
  SizeBins bins;
  std::vector<Span> spans(200);  // One is filed while it has a size.
  for (int step = 0; step < 3000; ++step) {
    Span& changed = spans[random() % spans.size()];
    if (changed.size.empty()) {
      changed.size = any_size();
      bins.File(&changed, /*last_resort=*/false);
    } else {
      bins.Remove(&changed);
      changed.size = Bytes();
    }

    const Bytes wanted = any_size();
    const Span* best = nullptr;
    for (const Span& span : spans) {
      if (span.size >= wanted && (best == nullptr || span.size < best->size)) best = &span;
    }
    const Span* found = bins.Find(wanted, kEveryCandidate);
    ASSERT_EQ(found != nullptr, best != nullptr);
    if (found == nullptr) continue;
    ASSERT_GE(found->size.count(), wanted.count());
    ASSERT_LE(found->size.count(), (best->size + best->size / 32).count());
  }
}

TEST(SizeBinsTest, ALastResortIsFoundOnlyIfNothingElseFits) {
  SizeBins bins;
  Span exact = {.size = MiB(1)};
  Span huge = {.size = kMaxBytes};
  bins.File(&exact, /*last_resort=*/true);
  bins.File(&huge, /*last_resort=*/false);
  EXPECT_EQ(bins.Find(MiB(1), 1), &huge);
  bins.Remove(&huge);
  EXPECT_EQ(bins.Find(MiB(1), 1), &exact);
  EXPECT_EQ(bins.Find(MiB(2), 1), nullptr);
  bins.Remove(&exact);
  EXPECT_TRUE(bins.empty());
}

}  // namespace
}  // namespace unfrag::internal
