// A program may free memory of its own before a request overflows or fails.

#include <deque>

#include "tests/support/device_fixture.h"
#include "unfrag/growable_buffer.h"
#include "unfrag/sharing.h"

namespace unfrag::test {
namespace {

class EvictorsTest : public DeviceTest {
 protected:
  // With 224 of 256 MiB in a cache.
  EvictorId StartWithCache(const char* options = "") {
    Start(256 * kMiB, options);
    stream_ = NewAttachedStream();
    for (int i = 0; i < 14; ++i) cache_.push_back(Keep(16 * kMiB, stream_));
    return Must(allocator().AddEvictor([this](const Shortage& shortage) {
      asked_.push_back(shortage);
      if (cache_.empty()) return false;
      Drop(cache_.front());
      cache_.pop_front();
      return true;
    }));
  }

  Stream stream_ = nullptr;
  std::deque<void*> cache_;
  std::vector<Shortage> asked_;
};

TEST_F(EvictorsTest, ARequestThatFitsAsksNobody) {
  StartWithCache();
  Keep(32 * kMiB, stream_);
  EXPECT_TRUE(asked_.empty());
}

TEST_F(EvictorsTest, TheRequestIsTriedAgainUntilEnoughHasGone) {
  Sim();
  StartWithCache();
  Keep(64 * kMiB, stream_);
  ASSERT_EQ(asked_.size(), 3U);
  EXPECT_EQ(asked_[0].bytes, 40 * kMiB) << "with the reserve";
  EXPECT_EQ(asked_[0].request_bytes, 64 * kMiB);
  EXPECT_EQ(asked_[0].stream, stream_);
  EXPECT_FALSE(asked_[0].may_overflow);
  EXPECT_EQ(stats().failures + stats().host_waits, 0U);
}

TEST_F(EvictorsTest, OverflowComesOnlyWhenNothingIsLeftToEvict) {
  Sim();
  StartWithCache("overflow=1GiB");
  Keep(200 * kMiB, stream_);
  EXPECT_EQ(stats().overflowed_bytes, 0U);
  Keep(200 * kMiB, stream_);
  EXPECT_EQ(stats().overflowed_bytes, 200 * kMiB);
  EXPECT_TRUE(cache_.empty() && asked_.back().may_overflow);
}

TEST_F(EvictorsTest, BuffersEvictToo) {
  StartWithCache();
  const auto buffer = Must(GrowableBuffer::Create(allocator(), kGiB));
  Must(buffer->Resize(64 * kMiB, stream_));
  Must(allocator().Free(Must(AllocateDedicated(allocator(), 64 * kMiB, stream_))));
  EXPECT_EQ(stats().failures, 0U);
}

TEST_F(EvictorsTest, ARequestBeyondTheWholeDeviceEvictsNothing) {
  StartWithCache();
  EXPECT_ERROR(allocator().Allocate(kGiB, stream_), kResourceExhausted, "out of memory");
  EXPECT_TRUE(asked_.empty());
}

TEST_F(EvictorsTest, OneThatFreesNothingOrAllocatesCannotLoop) {
  const EvictorId cache = StartWithCache();
  Must(allocator().RemoveEvictor(cache));
  EXPECT_ERROR(allocator().RemoveEvictor(cache), kInvalidArgument, "removed already");
  int calls = 0;
  Must(allocator().AddEvictor([&](const Shortage& shortage) {
    ++calls;
    return !allocator().Allocate(shortage.request_bytes, stream_).ok();
  }));
  EXPECT_ERROR(allocator().Allocate(64 * kMiB, stream_), kResourceExhausted, "out of memory");
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace unfrag::test
