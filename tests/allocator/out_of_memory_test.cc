// The out-of-memory error explains itself.

#include "absl/strings/str_cat.h"
#include "tests/support/device_fixture.h"

namespace unfrag::test {
namespace {

class OutOfMemoryTest : public DeviceTest {
 protected:
  std::string Refusal(uint64_t bytes) {
    const absl::Status status = allocator().Allocate(bytes).status();
    EXPECT_ERROR(status, kResourceExhausted, "cannot allocate " + FormatSize(bytes));
    return std::string(status.message());
  }
};

TEST_F(OutOfMemoryTest, ThePartsOfTheDeviceAreEachRightAndAddUp) {
  Must(Sim().Configure("taken=100MiB"));
  Start(kGiB, "slack=900%,chunk=16MiB");
  Stream stream = NewAttachedStream();
  const PoolId pool = Must(allocator().CreatePool());
  Must(allocator().PinPool(pool, Pin::kAddresses));
  Drop(Keep(48 * kMiB, stream, {.pool = pool}));
  void* idle = Keep(64 * kMiB, stream);
  Keep(208 * kMiB, stream, {.tag = "weights"});
  void* pending = Keep(32 * kMiB, stream);
  Keep(6 * kMiB, stream);
  Drop(idle);
  Finish();
  EXPECT_EQ(usage().idle_bytes, 64 * kMiB);
  Drop(pending);

  const std::string text = Refusal(900 * kMiB);
  const Usage parts = usage();
  uint64_t total = 0;
  for (const auto& [bytes, mebibytes, label] : {
           std::tuple(parts.live_bytes, 214, "live"),
           std::tuple(parts.pending_bytes, 32, "freed, waiting on streams"),
           std::tuple(parts.pinned_bytes, 48, "free, pinned by pools"),
           std::tuple(parts.stranded_bytes, 10, "free, inside part-used chunks"),
           std::tuple(parts.idle_bytes, 64, "free, in idle chunks"),
           std::tuple(parts.others_bytes, 100, "held by other processes"),
           std::tuple(parts.unclaimed_bytes, 556, "unclaimed"),
       }) {
    EXPECT_EQ(bytes, mebibytes * kMiB) << label;
    EXPECT_TRUE(Mentions(text, absl::StrCat(FormatSize(bytes), "  ", label)));
    total += bytes;
  }
  EXPECT_EQ(total, parts.device_bytes);
  EXPECT_EQ(parts.device_bytes, kGiB);
  EXPECT_TRUE(Mentions(text, "weights"));
  EXPECT_TRUE(Mentions(text, "would succeed is " + FormatSize(parts.largest_allocation_bytes)));
  EXPECT_GE(parts.largest_allocation_bytes, 652 * kMiB);
  Keep(parts.largest_allocation_bytes, stream);
}

TEST_F(OutOfMemoryTest, TinySurvivorsThatPinEveryChunkAreNamed) {
  Sim();  // On a GPU the budget would be to blame.
  Start(kGiB);
  Stream stream = NewAttachedStream();
  std::vector<void*> blocks(kGiB / (64 * kKiB));
  for (void*& block : blocks) block = Must(allocator().Allocate(64 * kKiB, stream));
  for (void* block : blocks) {
    if (AddressOf(block) % (2 * kMiB) == 0) {
      patterns().Write(block, 64 * kKiB, stream);
    } else {
      Must(allocator().Free(block));
    }
  }
  EXPECT_EQ(usage().live_bytes, 32 * kMiB);
  EXPECT_EQ(usage().stranded_bytes, 992 * kMiB);
  const std::string text = Refusal(4 * kMiB);
  EXPECT_TRUE(Mentions(text, "992.00 MiB  free, inside part-used chunks"));
  EXPECT_TRUE(Mentions(text, "help: free the small long-lived blocks"));
  Keep(Must(allocator().LargestAllocation()));
}

TEST_F(OutOfMemoryTest, TheAdviceFollowsTheCause) {
  struct Case {
    const char* machine;
    const char* options;
    uint64_t request;
    const char* advice;
  };
  for (const Case& tried : {
           Case{"", "", 2 * kGiB, "check the size"},
           Case{"", "", 900 * kMiB, "use less memory"},
           Case{"", "budget=512MiB", 512 * kMiB, "raise the budget"},
           Case{"", "budget=512MiB", 900 * kMiB, "use less memory"},
           Case{"", "headroom=512MiB", 512 * kMiB, "lower the headroom"},
           Case{"taken=512MiB", "", 512 * kMiB, "stop other processes"},
           Case{"taken=16MiB", "", 900 * kMiB, "use less memory"},
           Case{"taken=128MiB", "budget=512MiB", 512 * kMiB, "raise the budget"},
       }) {
    Must(Sim().Configure(tried.machine));
    Start(kGiB, tried.options);
    Keep(256 * kMiB);
    EXPECT_TRUE(Mentions(Refusal(tried.request), absl::StrCat("to help: ", tried.advice)));
    StartOver();
  }
}

TEST_F(OutOfMemoryTest, APinnedPoolThatHoldsTheMemoryIsBlamed) {
  Sim();  // On a GPU the budget would be to blame.
  Start(kGiB);
  const PoolId pool = Must(allocator().CreatePool());
  Must(allocator().PinPool(pool, Pin::kAddresses));
  Drop(Keep(768 * kMiB, nullptr, {.pool = pool}));
  EXPECT_TRUE(Mentions(Refusal(512 * kMiB), "to help: destroy graphs and release pools"));
}

TEST_F(OutOfMemoryTest, TheNextRequestThatFitsSucceeds) {
  Start(2 * kGiB, "budget=1GiB");
  Keep(256 * kMiB);
  EXPECT_TRUE(Mentions(Refusal(2 * kGiB), "The budget is 1.00 GiB"));
  Keep(512 * kMiB);
}

}  // namespace
}  // namespace unfrag::test
