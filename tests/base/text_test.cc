// Sizes, fractions and options as people type them.

#include "absl/strings/substitute.h"
#include "tests/support/expect.h"
#include "unfrag/options.h"

namespace unfrag::test {
namespace {

TEST(SizeTextTest, ReadsTheUsualSpellings) {
  for (const char* text : {"24GiB", "24 gb", " 24G ", "24gi", "24576MB", "25769803776", "24.0GB"}) {
    EXPECT_EQ(Must(ParseSize(text)), 24 * kGiB) << text;
  }
  EXPECT_EQ(Must(ParseSize("1.5 KiB")), 1536U);
  EXPECT_EQ(Must(ParseSize("2TB")), 2048 * kGiB);
  EXPECT_EQ(Must(ParseSize("0")), 0U);
  EXPECT_EQ(Must(ParseSize("512 bytes")), 512U);
  EXPECT_EQ(Must(ParseSize("18446744073709551615")), kUnlimited);
}

TEST(SizeTextTest, RefusesWhatIsNoSizeAndQuotesIt) {
  for (const std::string text :
       {"", "GiB", "-1", "1.5", "1e9", "0x10", "1,000", "1.2.3GB", "24 GiBs", "5%", "nan", "."}) {
    EXPECT_ERROR(ParseSize(text), kInvalidArgument, "\"" + text + "\" is not a size");
  }
  for (const char* text : {"18446744073709551616", "16777216TiB", "99999999999.5GB"}) {
    EXPECT_ERROR(ParseSize(text), kInvalidArgument, "64 bits");
  }
}

TEST(SizeTextTest, WritesTheLargestUnitThatFits) {
  EXPECT_EQ(FormatSize(0), "0 B");
  EXPECT_EQ(FormatSize(1023), "1023 B");
  EXPECT_EQ(FormatSize(kKiB), "1.00 KiB");
  EXPECT_EQ(FormatSize(3 * kGiB / 2), "1.50 GiB");
  EXPECT_EQ(FormatSize(kUnlimited), "16.00 EiB");
}

TEST(FractionTextTest, ReadsPercentagesAndRefusesWhatCouldBeEither) {
  EXPECT_DOUBLE_EQ(Must(ParseFraction("15%")), 0.15);
  EXPECT_DOUBLE_EQ(Must(ParseFraction(" 0.15 ")), 0.15);
  EXPECT_DOUBLE_EQ(Must(ParseFraction("250 %")), 2.5);
  EXPECT_ERROR(ParseFraction("15"), kInvalidArgument, "ambiguous");
  for (const char* text : {"", "%", "-1%", "nan", "inf%", "half"}) {
    EXPECT_ERROR(ParseFraction(text), kInvalidArgument, "not a fraction");
  }
}

TEST(OptionsTextTest, EachNameSetsItsField) {
  const Options options = Must(ParseOptions(
      "device=3, Budget = 24GiB,headroom=1GB,chunk=4MiB,slack=1%,wait_slack=0.25,"
      "release_threshold=2GiB,remap=off,stream_waits=false,reuse=same_stream,history=7,"
      "trace=a=b.csv,driver=libother.so,"));
  EXPECT_EQ(options.device, 3);
  EXPECT_EQ(options.budget_bytes, 24 * kGiB);
  EXPECT_EQ(options.headroom_bytes, kGiB);
  EXPECT_EQ(options.chunk_bytes, 4 * kMiB);
  EXPECT_DOUBLE_EQ(options.slack, 0.01);
  EXPECT_DOUBLE_EQ(options.wait_slack, 0.25);
  EXPECT_EQ(options.release_threshold_bytes, 2 * kGiB);
  EXPECT_FALSE(options.remap);
  EXPECT_FALSE(options.stream_waits);
  EXPECT_EQ(options.reuse, Reuse::kSameStream);
  EXPECT_EQ(options.history_events, 7U);
  EXPECT_EQ(options.trace_path, "a=b.csv");
  EXPECT_EQ(options.driver_path, "libother.so");
}

TEST(OptionsTextTest, LaterSettingsWinAndTheRestComesFromTheBase) {
  const Options options = Must(ParseOptions("budget=1GiB,budget=none", {.device = 2}));
  EXPECT_EQ(options.budget_bytes, kUnlimited);
  EXPECT_EQ(options.device, 2);
}

TEST(OptionsTextTest, ItTakesColonsPercentagesAndEveryWayOfSayingOff) {
  const Options shares = Must(ParseOptions("budget:90%,headroom=1GiB,headroom:5 %,remap:False"));
  EXPECT_DOUBLE_EQ(shares.budget_fraction, 0.9);
  EXPECT_DOUBLE_EQ(shares.headroom_fraction, 0.05);
  EXPECT_EQ(shares.headroom_bytes, 0U);
  EXPECT_FALSE(shares.remap);
  const Options on = Must(ParseOptions("overflow=on,headroom=1GiB,history=5,budget=50%"));
  EXPECT_EQ(on.overflow_bytes, kAutomaticOverflowBytes);
  for (const char* off : {"off", "None", "0"}) {
    const Options options = Must(ParseOptions(
        absl::Substitute("overflow=$0,headroom=$0,history=$0,slack=$0,remap=$0", off), on));
    EXPECT_EQ(options.overflow_bytes + options.headroom_bytes + options.history_events, 0U);
    EXPECT_TRUE(options.slack == 0 && !options.remap);
  }
  EXPECT_EQ(Must(ParseOptions("budget=off", on)).budget_fraction, 1);
}

TEST(OptionsTextTest, ASizeBelowOneChunkIsASlip) {
  for (const char* setting : {"overflow=8", "overflow=1", "headroom=2", "budget=24", "budget=1MiB"})
    EXPECT_ERROR(ParseOptions(setting), kInvalidArgument, "give it a unit");
  EXPECT_EQ(Must(ParseOptions("budget=0")).budget_bytes, 0U);
}

TEST(OptionsTextTest, AMistakeNamesTheOption) {
  EXPECT_ERROR(ParseOptions("bugdet=1GiB"), kInvalidArgument, "unknown option \"bugdet\"");
  for (const std::string setting :
       {"budget", "budget=", "chunk=none", "device=-1", "history=1.5", "remap=maybe", "reuse=never",
        "slack=15", "budget=120%", "overflow=50%"}) {
    EXPECT_ERROR(ParseOptions("headroom=0," + setting), kInvalidArgument,
                 "option " + setting.substr(0, setting.find('=')));
  }
}

}  // namespace
}  // namespace unfrag::test
