// The order in which a miss tries things, when nothing that it tries serves the request.

#include "lib/core/policy/miss_policy.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

namespace unfrag::internal {
namespace {

class MissPolicyTest : public testing::Test {
 protected:
  void ListActions() {
    actions_.clear();
    MissPolicy policy;
    do {
      actions_.push_back(policy.Next(view_, [&](bool) { return memory_; }));
      ASSERT_LT(actions_.size(), 1000U) << "it never gives up";
      view_.on_host = std::holds_alternative<action::Overflow>(actions_.back()) || view_.on_host;
      if (std::holds_alternative<action::UseReserve>(actions_.back()))
        view_.on_host = view_.may_overflow = false;
    } while (!std::holds_alternative<action::GiveUp>(actions_.back()));
  }

  template <typename Wanted>
  size_t First() const {
    const auto wanted = [](const Action& action) { return std::holds_alternative<Wanted>(action); };
    return std::find_if(actions_.begin(), actions_.end(), wanted) - actions_.begin();
  }
  template <typename Wanted>
  bool Tries() const {
    return First<Wanted>() < actions_.size();
  }
  void FillDevice() { view_.physical = view_.capacity; }

  MissView view_ = {
      .size = MiB(100), .chunk_size = MiB(2), .peak_live = MiB(4096), .capacity = MiB(8192)};
  MissView::Memory memory_ = {.free_chunks = MiB(1024)};
  std::vector<Action> actions_;
};

TEST_F(MissPolicyTest, HitsAreStoppedOnlyAsTheLastHopeOfTheDevice) {
  view_.may_overflow = true;
  ListActions();
  EXPECT_FALSE(Tries<action::StopHits>());
  view_.freed_meanwhile = true;
  ListActions();
  EXPECT_LT(First<action::WaitOnHost>(), First<action::StopHits>());
  EXPECT_LT(First<action::StopHits>(), First<action::Overflow>());
  view_.size = view_.capacity * 2;
  ListActions();
  EXPECT_FALSE(Tries<action::StopHits>());
}

TEST_F(MissPolicyTest, CheapActionsComeFirst) {
  view_.may_overflow = true;
  ListActions();
  const std::vector order = {First<action::Poll>(),          First<action::Reuse>(),
                             First<action::Map>(),           First<action::WaitForRange>(),
                             First<action::WaitForOldest>(), First<action::WaitOnHost>(),
                             First<action::NextArena>(),     First<action::Overflow>(),
                             First<action::UseReserve>(),    First<action::GiveUp>()};
  EXPECT_TRUE(std::is_sorted(order.begin(), order.end())) << testing::PrintToString(order);
}

TEST_F(MissPolicyTest, TheMarksLimitGrowthOnlyUntilWaitingHasFailed) {
  view_.marks = {.remap_above = MiB(1), .wait_above = MiB(2)};
  ListActions();
  std::vector<Bytes> limits;
  for (const Action& action : actions_) {
    if (const auto* map = std::get_if<action::Map>(&action)) limits.push_back(map->limit);
  }
  EXPECT_EQ(limits.front(), MiB(2));
  EXPECT_GE(limits.back(), view_.capacity);
}

TEST_F(MissPolicyTest, UnderPressureAWaitComesBeforeARemapButOnlyOnAFullDevice) {
  view_.under_pressure = true;
  ListActions();
  EXPECT_GT(First<action::WaitForRange>(), First<action::Map>());
  FillDevice();
  ListActions();
  EXPECT_LT(First<action::WaitForRange>(), First<action::Map>());
}

TEST_F(MissPolicyTest, ARequestThatCannotFitWaitsForNothing) {
  FillDevice();
  memory_.free_chunks = MiB(50);
  ListActions();
  EXPECT_FALSE(Tries<action::WaitForRange>() || Tries<action::WaitForOldest>() ||
               Tries<action::WaitOnHost>());
}

TEST_F(MissPolicyTest, AmongThousandsOfStreamsTheHostWaitsOnceForAll) {
  FillDevice();
  view_.streams = 4000;
  ListActions();
  EXPECT_FALSE(Tries<action::WaitForRange>() || Tries<action::WaitForOldest>());
  EXPECT_TRUE(Tries<action::WaitOnHost>());
}

TEST_F(MissPolicyTest, DuringACaptureTheHostNeitherWaitsNorReleases) {
  view_.capturing = true;
  FillDevice();
  ListActions();
  EXPECT_FALSE(Tries<action::WaitOnHost>() || Tries<action::Release>() ||
               Tries<action::ReleaseOldSizes>());
}

TEST_F(MissPolicyTest, APollThatWasPutOffComesBeforeAnyWait) {
  view_.poll_first = false;
  ListActions();
  EXPECT_GT(First<action::Poll>(), First<action::Map>());
  EXPECT_LT(First<action::Poll>(), First<action::WaitForRange>());
}

TEST_F(MissPolicyTest, StreamsCompeteOnlyOverMuchAndWhileThereIsRoom) {
  const auto competing = [&] {
    ListActions();
    return Tries<action::SetContended>() &&
           std::get<action::SetContended>(actions_[First<action::SetContended>()])
               .bytes_per_poll.has_value();
  };
  view_.others_free = MiB(1);
  EXPECT_FALSE(competing());
  view_.others_free = MiB(1024);
  EXPECT_TRUE(competing());
  FillDevice();
  EXPECT_FALSE(competing());
}

}  // namespace
}  // namespace unfrag::internal
