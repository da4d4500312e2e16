#include <random>

#include "tests/support/device_fixture.h"
#include "unfrag/growable_buffer.h"
#include "unfrag/sleep.h"

namespace unfrag::test {
namespace {

class GrowableTest : public DeviceTest {
 protected:
  std::unique_ptr<GrowableBuffer> NewBuffer(uint64_t max_bytes) {
    return Must(GrowableBuffer::Create(allocator(), max_bytes, "kv cache"));
  }

  // Grows the buffer and gives the new part a pattern of its own. Returns that part.
  void* Append(GrowableBuffer& buffer, uint64_t bytes, Stream stream = nullptr) {
    void* part = Offset(buffer.data(), buffer.size());
    Must(buffer.Resize(buffer.size() + bytes, stream));
    patterns().Write(part, bytes, stream);
    return part;
  }

  // Reads the last part, and cuts it off.
  void Truncate(GrowableBuffer& buffer, void* part, Stream stream = nullptr) {
    patterns().Read(part, stream);
    patterns().Forget(part);
    Must(buffer.Resize(AddressOf(part) - AddressOf(buffer.data()), stream));
  }

  // A member, so that it is still there for the checks at the end of the test.
  std::unique_ptr<GrowableBuffer> buffer_;
};

TEST_F(GrowableTest, ItGrowsInPlaceWithNothingCopied) {
  Start(kGiB);
  buffer_ = NewBuffer(64 * kGiB);
  EXPECT_EQ(Physical(), 0U);
  void* const address = buffer_->data();
  for (const uint64_t more : {uint64_t{4}, uint64_t{508}, uint64_t{4}, 16 * kMiB, 300 * kMiB}) {
    Append(*buffer_, more);
    EXPECT_EQ(buffer_->data(), address);
    EXPECT_EQ(stats().growable_bytes, buffer_->size());
    EXPECT_LT(Physical(), buffer_->size() + 16 * kMiB);
  }
  EXPECT_EQ(allocator().LargestBlocks(1).at(0).tag, "kv cache");
  if (TestGpu().simulator() != nullptr) {
    EXPECT_EQ(Count("copied_bytes"), 0U);
  }
}

TEST_F(GrowableTest, ACacheGrowsToNineTenthsOfAFragmentedDeviceWhileTensorsComeAndGo) {
  constexpr uint64_t kCapacity = 8 * kGiB;
  Start(kCapacity);
  Stream decode = NewAttachedStream();
  Stream prefill = NewAttachedStream();
  std::vector<void*> tensors = Checkerboard(200, 40 * kMiB + 512, prefill);
  uint64_t tensor_bytes = stats().live_bytes;
  buffer_ = NewBuffer(kCapacity);
  std::mt19937 random(1);
  while (buffer_->size() < kCapacity / 10 * 9) {
    // Part-used chunks can make tensors take twice their size, and more when they are few.
    while (tensor_bytes > (kCapacity - buffer_->size()) / 3) {
      std::swap(tensors[random() % tensors.size()], tensors.back());
      tensor_bytes -= Must(allocator().FindBlock(tensors.back())).bytes;
      Drop(tensors.back());
      tensors.pop_back();
    }
    const uint64_t bytes = 1 + random() % (random() % 2 == 0 ? kMiB : 60 * kMiB);
    tensors.push_back(Keep(bytes, random() % 2 == 0 ? decode : prefill));
    tensor_bytes += bytes;
    Append(*buffer_, 25 * kMiB, decode);
    if (random() % 32 == 0) patterns().Verify();
  }
  EXPECT_GT(stats().remapped_bytes, kCapacity / 2);
  EXPECT_LE(stats().peak_physical_bytes, kCapacity);
}

TEST_F(GrowableTest, AResizeCostsInProportionToTheChange) {
  Start(64 * kGiB);
  Stream stream = NewAttachedStream();
  buffer_ = NewBuffer(64 * kGiB);
  const auto calls_to_grow_and_shrink = [&] {
    const uint64_t before = MemoryCalls();
    Truncate(*buffer_, Append(*buffer_, 32 * kMiB, stream), stream);
    return MemoryCalls() - before;
  };
  Append(*buffer_, 64 * kMiB, stream);
  const uint64_t when_small = calls_to_grow_and_shrink();
  Append(*buffer_, 60 * kGiB, stream);
  EXPECT_LE(calls_to_grow_and_shrink(), when_small);
  EXPECT_EQ(calls_to_grow_and_shrink(), 0U) << "the chunks were still there";
}

TEST_F(GrowableTest, WhatItShedsPassesOnInStreamOrder) {
  for (const bool attached : {true, false}) {
    Start(256 * kMiB);
    Stream stream = attached ? NewAttachedStream() : NewRawStream();
    buffer_ = NewBuffer(kGiB);
    Append(*buffer_, 64 * kMiB, stream);
    Truncate(*buffer_, Append(*buffer_, 192 * kMiB, stream), stream);
    Drop(Keep(192 * kMiB, NewAttachedStream()));
    Truncate(*buffer_, Append(*buffer_, 192 * kMiB, stream), stream);
    EXPECT_EQ(stats().host_waits, 0U);
    Must(allocator().Trim());
    EXPECT_EQ(Physical(), 64 * kMiB);
    StartOver();
  }
}

TEST_F(GrowableTest, ShrinkingWaitsForEveryStreamThatUsedIt) {
  Start(128 * kMiB, "reuse=declared_streams");
  Stream first = NewAttachedStream();
  Stream reader = NewRawStream();
  Stream last = NewAttachedStream();
  buffer_ = NewBuffer(kGiB);
  Append(*buffer_, 8 * kMiB, first);
  void* part = Append(*buffer_, 120 * kMiB, first);
  for (Stream other : {reader, last}) OrderAfter(other, first);
  patterns().Read(part, reader);
  Must(allocator().RecordUse(buffer_->data(), reader));
  Truncate(*buffer_, part, last);
  Append(*buffer_, 120 * kMiB, first);
}

TEST_F(GrowableTest, AnEmptiedOrDestroyedBufferGivesEverythingBack) {
  for (const uint64_t max_bytes : {kMiB, kGiB}) {
    Start(kGiB);
    buffer_ = NewBuffer(max_bytes);
    Truncate(*buffer_, Append(*buffer_, max_bytes));
    Must(allocator().Trim());
    EXPECT_EQ(Physical(), 0U);
    void* part = Append(*buffer_, max_bytes, NewRawStream());
    patterns().Forget(part);
    buffer_.reset();
    Must(allocator().Trim());
    EXPECT_EQ(Physical() + stats().address_bytes + stats().growable_bytes, 0U);
    StartOver();
  }
}

TEST_F(GrowableTest, GrowthThatDoesNotFitLeavesTheBufferAsItWas) {
  Start(kGiB, "budget=256MiB");
  Keep(128 * kMiB);
  buffer_ = NewBuffer(kGiB);
  Append(*buffer_, 100 * kMiB);
  EXPECT_ERROR(buffer_->Resize(200 * kMiB), kResourceExhausted, "budget");
  EXPECT_EQ(buffer_->size(), 100 * kMiB);
  Append(*buffer_, 28 * kMiB);
}

TEST_F(GrowableTest, ItSleepsAndWakesLikeAPool) {
  Start(256 * kMiB);
  buffer_ = NewBuffer(kGiB);
  Append(*buffer_, 40 * kMiB);
  Must(Sleep(allocator(), buffer_->pool(), Contents::kKeep));
  EXPECT_EQ(Physical(), 0U);
  EXPECT_ERROR(buffer_->Resize(80 * kMiB), kFailedPrecondition, "asleep");
  Must(Wake(allocator(), buffer_->pool()));
  Append(*buffer_, 40 * kMiB);
}

TEST_F(GrowableTest, MisuseIsRefused) {
  Start(kGiB);
  for (const uint64_t max_bytes : {uint64_t{0}, kUnlimited}) {
    EXPECT_ERROR(GrowableBuffer::Create(allocator(), max_bytes), kInvalidArgument, "largest size");
  }
  EXPECT_ERROR(GrowableBuffer::Create(allocator(), uint64_t{1} << 47), kResourceExhausted,
               "address space");
  buffer_ = NewBuffer(10 * kMiB);
  Append(*buffer_, kMiB);
  EXPECT_ERROR(buffer_->Resize(10 * kMiB + 1), kInvalidArgument, "created for");
  EXPECT_ERROR(buffer_->Resize(kUnlimited), kInvalidArgument, "created for");
  EXPECT_ERROR(allocator().Free(buffer_->data()), kInvalidArgument, "growable");
  EXPECT_ERROR(allocator().Allocate(1, nullptr, {.pool = buffer_->pool()}), kInvalidArgument,
               "CreatePool");
  Stream stream = NewAttachedStream();
  BeginCapture(stream, Must(allocator().CreatePool()));
  EXPECT_ERROR(buffer_->Resize(2 * kMiB, stream), kFailedPrecondition, "capture");
  EndCapture(stream);
  Stop();
  EXPECT_ERROR(buffer_->Resize(0), kFailedPrecondition, "destroyed");
}

}  // namespace
}  // namespace unfrag::test
