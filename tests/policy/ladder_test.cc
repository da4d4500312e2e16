// The order in which a miss tries things, when nothing that it tries serves the request.

#include "lib/core/policy/ladder.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <string>
#include <vector>

namespace unfrag::internal {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Not;

class LadderTest : public testing::Test, public MissSteps {
 protected:
  bool Poll() override { return Note("poll"); }
  bool ReuseFree() override { return Note("reuse"); }
  bool Map(Bytes, Bytes limit) override {
    return Note(limit == marks_.wait_above ? "map within the marks" : "map to the limit");
  }
  bool WaitForRange() override { return Note("wait for a range"); }
  bool Enter(Room room) override {
    constexpr std::array kNames = {"regrowth", "outside the reserve", "whole device", "host"};
    rooms_.emplace_back(kNames[static_cast<size_t>(room)]);
    return room != Room::kRegrowth;
  }
  bool NextArena() override { return false; }
  bool WaitForOldest() override { return Note("wait for the oldest"); }
  bool Trade(Bytes, Trading trading) override {
    return Note(trading == Trading::kAnyChunks ? "trade" : "trade large chunks");
  }
  bool WaitOnHost() override { return Note("wait on the host") || host_waits_help_; }
  bool AskDriver() override {
    rooms_.emplace_back("ask the driver");
    return false;
  }
  void SetContended(std::optional<Bytes> bytes_per_poll) override {
    figures_.contended = bytes_per_poll.has_value();
  }
  MissFigures Figures() override { return figures_; }
  Marks Decide() override { return marks_; }
  bool Hopeless() override { return hopeless_; }

  bool Note(const std::string& step) {
    if (rooms_.size() <= 2) steps_.push_back(step);
    return step == serving_step_;
  }
  Ladder::Outcome Climb(Ladder::Circumstances job = {}) {
    steps_.clear();
    rooms_.clear();
    return Ladder(*this, job).Climb();
  }

  MissFigures figures_ = {
      .size = MiB(100), .chunk = MiB(2), .capacity = MiB(8192), .peak_live = MiB(4096)};
  Marks marks_ = {.remap_above = MiB(1000), .wait_above = MiB(2000)};
  bool hopeless_ = false;
  bool host_waits_help_ = false;
  std::string serving_step_;
  std::vector<std::string> steps_;  // Those outside the reserve.
  std::vector<std::string> rooms_;
};

TEST_F(LadderTest, CheapStepsComeFirst) {
  EXPECT_EQ(Climb(), Ladder::Outcome::kOutOfMemory);
  EXPECT_THAT(steps_,
              ElementsAre("poll", "reuse", "reuse", "map within the marks", "wait for a range",
                          "wait for the oldest", "map to the limit", "trade", "wait on the host"));
}

TEST_F(LadderTest, OnAFullDeviceAWaitForARangeComesBeforeARemap) {
  figures_.held = figures_.capacity;
  serving_step_ = "wait for a range";
  Climb();
  EXPECT_THAT(steps_, Not(Contains("map within the marks")));
}

TEST_F(LadderTest, APollThatIsPutOffStillComesBeforeAnyWait) {
  Climb({.poll_first = false});
  steps_.resize(3);
  EXPECT_THAT(steps_, ElementsAre("reuse", "map within the marks", "poll"));
}

TEST_F(LadderTest, ItEndsAtTheStepThatServes) {
  serving_step_ = "map to the limit";
  EXPECT_EQ(Climb(), Ladder::Outcome::kOver);
  EXPECT_EQ(steps_.back(), serving_step_);
}

TEST_F(LadderTest, AJobThatHasAlwaysFittedTakesTheReserveBeforeTheHost) {
  Climb({.may_overflow = true});
  EXPECT_THAT(rooms_, ElementsAre("regrowth", "outside the reserve", "whole device",
                                  "ask the driver", "host"));
  Climb({.may_overflow = true, .ran_short = true});
  EXPECT_THAT(rooms_, ElementsAre("regrowth", "outside the reserve", "host", "whole device",
                                  "ask the driver"));
}

TEST_F(LadderTest, EvictionComesBeforeOverflow) {
  EXPECT_EQ(Climb({.may_evict = true, .may_overflow = true}), Ladder::Outcome::kEvict);
  EXPECT_THAT(rooms_, Not(Contains("host")));
}

TEST_F(LadderTest, AJobThatSpillsWaitsOnTheHostOnlyOnceNothingCanBeEvicted) {
  EXPECT_EQ(Climb({.may_evict = true, .ran_short = true, .spills = true}), Ladder::Outcome::kEvict);
  EXPECT_THAT(steps_, Not(Contains("wait on the host")));
  Climb({.ran_short = true, .spills = true});
  EXPECT_THAT(steps_, Contains("wait on the host"));
}

TEST_F(LadderTest, ARequestThatCannotFitWaitsForNothing) {
  hopeless_ = true;
  Climb();
  EXPECT_THAT(steps_, Not(Contains(testing::StartsWith("wait"))));
}

TEST_F(LadderTest, TheHostDoesNotWaitForEver) {
  host_waits_help_ = true;
  EXPECT_EQ(Climb(), Ladder::Outcome::kOutOfMemory);
}

TEST_F(LadderTest, ChunksOfAnotherSizeGoBeforeTheFootprintPassesItsMark) {
  figures_.held = marks_.remap_above;
  serving_step_ = "map within the marks";
  Climb();
  EXPECT_THAT(steps_, Contains("trade large chunks"));
}

TEST_F(LadderTest, StreamsCompeteOnlyOverMuchAndWhileThereIsRoom) {
  const auto competing = [&] {
    Climb();
    return figures_.contended;
  };
  figures_.others_free = MiB(1);
  EXPECT_FALSE(competing());
  figures_.others_free = MiB(1024);
  EXPECT_TRUE(competing());
  figures_.held = figures_.capacity;
  EXPECT_FALSE(competing());
}

}  // namespace
}  // namespace unfrag::internal
