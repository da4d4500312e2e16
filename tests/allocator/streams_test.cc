// Queued work is safe. Most mistakes here show as a race or an early unmap in the simulator, or as
// a pattern that was overwritten before its queued read ran.

#include <future>

#include "tests/support/device_fixture.h"

namespace unfrag::test {
namespace {

class StreamsTest : public DeviceTest {
 protected:
  // Queues a read on a second stream, and does not tell the allocator.
  void ReadUndeclared(void* block, Stream reader) {
    OrderAfter(reader, Must(allocator().FindBlock(block)).stream);
    patterns().Read(block, reader);
  }
  void ReadDeclared(void* block, Stream reader) {
    ReadUndeclared(block, reader);
    Must(allocator().RecordUse(block, reader));
  }

  template <typename Work>
  static void OnAnotherThread(Work work) {
    std::async(std::launch::async, [&] {
      Must(TestGpu().MakeCurrent());
      work();
    }).get();
  }
};

enum class Attachment { kAttached, kRaw };
void PrintTo(Attachment kind, std::ostream* out) {
  *out << (kind == Attachment::kAttached ? "Attached" : "Raw");
}

class AnyStreamTest : public StreamsTest, public testing::WithParamInterface<Attachment> {
 protected:
  bool attached() const { return GetParam() == Attachment::kAttached; }
  Stream NewStream() { return attached() ? NewAttachedStream() : NewRawStream(); }
  void Retire(Stream stream) {
    if (attached()) Must(allocator().DetachStream(stream));
    DestroyStream(stream);
  }
};
INSTANTIATE_TEST_SUITE_P(, AnyStreamTest, testing::Values(Attachment::kAttached, Attachment::kRaw),
                         testing::PrintToStringParamName());

TEST_P(AnyStreamTest, FinishedMemoryPassesFromStreamToStream) {
  for (const bool slow_events : {false, true}) {
    if (slow_events) Must(Sim().Configure("slow_events=yes"));
    // Work that only looks unfinished is worth a wait, which the default would not allow.
    Start(8 * kGiB, slow_events ? "wait_slack=50%" : "");
    for (int i = 0; i < 32; ++i) {
      Stream stream = NewStream();
      Drop(Keep(kGiB, stream));
      Must(TestGpu().Synchronize(stream));
      if (i % 3 == 0) Retire(stream);
    }
    EXPECT_EQ(stats().peak_physical_bytes, kGiB);
    EXPECT_EQ(stats().host_waits, 0U);
    if (TestGpu().simulator() == nullptr) break;
    EXPECT_EQ(Count("host_waits"), 0U);
    StartOver();
  }
}

TEST_P(AnyStreamTest, ManyStreamsAreNoReasonToGrow) {
  Start(8 * kGiB);
  std::vector<Stream> streams(40);
  for (Stream& stream : streams) Keep(4 * kMiB, stream = NewStream());
  for (int i = 0; i < 500; ++i) {
    void* block = Keep(4 * kMiB, streams[0]);
    ReadDeclared(block, streams[1]);
    Drop(block);
    Finish();
  }
  EXPECT_LE(stats().peak_physical_bytes, 200 * kMiB);
}

TEST_P(AnyStreamTest, NoStreamWaitsUntilTheDeviceIsFull) {
  Sim();                         // The work must not end by itself.
  Start(8 * kGiB + 128 * kMiB);  // With the reserve.
  Stream compute = NewStream();
  Stream held = NewStream();
  for (uint64_t i = 1; i <= 9; ++i) {
    void* block = Keep(kGiB, compute);
    ReadDeclared(block, held);
    Drop(block);
    EXPECT_EQ(Count("stream_waits") > 0, i == 9) << "block " << i;
  }
  EXPECT_EQ(stats().host_waits, 0U);
}

TEST_P(AnyStreamTest, WithAWaitSlackBlocksUsedOnAHeldStreamDoNotPileUp) {
  Start(4 * kGiB, "wait_slack=50%");
  Stream compute = NewStream();
  Stream held = NewStream();
  for (int i = 0; i < 32; ++i) {
    void* block = Keep(kGiB, compute);
    ReadDeclared(block, held);
    Drop(block);
  }
  EXPECT_EQ(stats().host_waits, 0U);
  EXPECT_GE(Count("stream_waits"), 28U);
  EXPECT_GE(stats().stream_waits, 28U);
  EXPECT_EQ(usage().pending_bytes, Physical());
  Finish();
  EXPECT_EQ(usage().pending_bytes, 0U);
}

TEST_P(AnyStreamTest, WithRoomToSpareAStreamGrowsRatherThanWaits) {
  Start(kGiB);
  Stream first = NewStream();
  Keep(256 * kMiB, first);
  void* freed = Keep(32 * kMiB, first);
  Drop(freed);
  Sim().reset_counters();
  EXPECT_NE(Keep(32 * kMiB, NewStream()), freed);
  EXPECT_EQ(Count("stream_waits") + Count("host_waits"), 0U);
}

TEST_P(AnyStreamTest, AtTheLimitTheStreamWaitsAndTheHostDoesNot) {
  Start(256 * kMiB);
  Drop(Keep(256 * kMiB, NewStream()));
  Keep(256 * kMiB, NewStream());
  EXPECT_EQ(Count("host_waits"), 0U);
  EXPECT_EQ(stats().stream_waits, 1U);
}

TEST_P(AnyStreamTest, AMovedChunkCarriesItsPendingWork) {
  Start(384 * kMiB);
  Checkerboard(6, 32 * kMiB, NewStream());
  Checkerboard(6, 32 * kMiB, NewStream());
  Keep(192 * kMiB, NewStream());
  EXPECT_GT(stats().remapped_bytes, 0U);
  EXPECT_EQ(stats().host_waits, 0U);
}

TEST_P(AnyStreamTest, WhatIsLeftOfAMovedChunkIsNotFreeForOtherStreams) {
  Start(128 * kMiB);
  Stream first = NewStream();
  Checkerboard(8, 16 * kMiB, first);
  Keep(56 * kMiB, first);
  Keep(8 * kMiB, NewStream());
  EXPECT_EQ(Physical(), 128 * kMiB);
}

TEST_P(AnyStreamTest, AStreamWaitsForTheOldestFreeOnly) {
  Start(128 * kMiB, "reuse=declared_streams");
  Stream early = NewStream();
  Stream late = NewStream();
  void* older = Keep(64 * kMiB, early);
  void* newer = Keep(64 * kMiB, late);
  Drop(older);
  Must(allocator().GetUsage());  // Puts a fence between the two frees.
  Drop(newer);
  Stream taker = NewStream();
  Sim().reset_counters();
  EXPECT_EQ(Keep(64 * kMiB, taker), older);
  Must(TestGpu().Synchronize(taker));
  EXPECT_EQ(TRY_CUDA(cuStreamQuery, late), CUDA_ERROR_NOT_READY);
}

TEST_P(AnyStreamTest, WithStreamWaitsOffTheHostWaitsInstead) {
  Start(256 * kMiB, "stream_waits=off");
  Drop(Keep(256 * kMiB, NewStream()));
  Keep(256 * kMiB, NewStream());
  EXPECT_EQ(Count("stream_waits"), 0U);
  EXPECT_EQ(stats().host_waits, 1U);
  EXPECT_EQ(Count("context_waits"), 0U);
}

TEST_P(AnyStreamTest, ABlockUsedOnSeveralStreamsWaitsForThemAll) {
  for (const char* rule : {"reuse=all_streams", "reuse=declared_streams", "reuse=same_stream"}) {
    for (const bool same_taker : {true, false}) {
      Start(64 * kMiB, rule);
      Stream owner = NewStream();
      void* block = Keep(64 * kMiB, owner);
      const Stream readers[] = {NewStream(), NewStream(), NewStream()};
      for (Stream reader : readers) ReadDeclared(block, reader);
      Drop(block);
      Must(TestGpu().Synchronize(readers[1]));
      Keep(64 * kMiB, same_taker ? owner : NewStream());
      StartOver();
    }
  }
}

TEST_P(AnyStreamTest, MergedNeighboursKeepTheUsersOfBoth) {
  Start(64 * kMiB, "reuse=declared_streams");
  Stream owner = NewStream();
  void* const halves[] = {Keep(32 * kMiB, owner), Keep(32 * kMiB, owner)};
  for (void* half : halves) ReadDeclared(half, NewStream());
  for (void* half : halves) Drop(half);
  Keep(64 * kMiB, NewStream());
}

TEST_P(AnyStreamTest, AFreeThatNamesAStreamHandsTheBlockToIt) {
  Start(64 * kMiB);
  Stream producer = NewStream();
  Stream consumer = NewStream();
  void* block = Keep(64 * kMiB, producer);
  ReadUndeclared(block, consumer);
  Retire(producer);
  patterns().Forget(block);
  Must(allocator().Free(block, consumer));
  EXPECT_EQ(Keep(64 * kMiB, consumer), block);
  EXPECT_EQ(stats().stream_waits, 0U);
}

TEST_P(AnyStreamTest, AfterAHandOverTheFirstStreamMustWait) {
  Start(64 * kMiB);
  Stream producer = NewStream();
  Stream consumer = NewStream();
  void* block = Keep(64 * kMiB, producer);
  ReadUndeclared(block, consumer);
  patterns().Forget(block);
  Must(allocator().Free(block, consumer));
  Keep(64 * kMiB, producer);
}

TEST_P(AnyStreamTest, AHandleThatComesBackIsAnotherStream) {
  Start(64 * kMiB);
  Stream first = NewStream();
  Drop(Keep(64 * kMiB, first));
  Retire(first);
  Stream second = NewStream();
  Keep(64 * kMiB, second);
  EXPECT_EQ(Count("stream_waits"), 1U);
  EXPECT_EQ(second, first) << "the simulator should have reused the handle";
}

TEST_P(AnyStreamTest, AnotherThreadMayFree) {
  Start(64 * kMiB);
  void* block = Keep(64 * kMiB, NewStream());
  OnAnotherThread([&] { Drop(block); });
  Keep(64 * kMiB, NewStream());
}

TEST_P(AnyStreamTest, ATrimWaitsForTheWorkUnderWhatItUnmaps) {
  Start(256 * kMiB);
  Stream stream = NewStream();
  Checkerboard(8, 32 * kMiB, stream);
  Drop(Keep(128 * kMiB, stream));
  Must(allocator().Trim());
  EXPECT_EQ(Physical(), 128 * kMiB);
}

TEST_P(AnyStreamTest, AnOldMappingOutlivesTheWorkThatUsesIt) {
  Start(kGiB, "budget=256MiB");
  Stream stream = NewStream();
  Checkerboard(8, 32 * kMiB, stream);
  Keep(128 * kMiB, stream);
  Must(allocator().Trim());
  Must(allocator().SetBudget(384 * kMiB));
  for (int i = 0; i < 4; ++i) Keep(32 * kMiB, stream);  // The vacated addresses would fit these.
  EXPECT_EQ(Count("unmap") + Count("host_waits"), 0U);
}

TEST_P(AnyStreamTest, EventsStayFewHoweverFarAStreamLags) {
  Start(kGiB);
  Stream stream = NewStream();
  Keep(kMiB, stream);
  for (int i = 0; i < 1000; ++i) {
    Drop(Keep(kKiB, stream));
    if (attached()) Must(allocator().GetUsage());
  }
  EXPECT_LE(Count("events"), 256U);
  Keep(Must(allocator().LargestAllocation()), NewStream());
}

TEST_P(AnyStreamTest, HundredsOfBusyStreamsAreKeptApart) {
  Start(64 * kMiB, "reuse=declared_streams");
  std::vector<Stream> streams(200);
  for (Stream& stream : streams) stream = NewStream();
  for (size_t i = 0; i < 2 * streams.size(); ++i) Drop(Keep(8 * kMiB, streams[i % streams.size()]));
  EXPECT_EQ(stats().host_waits, 0U);
}

TEST_P(AnyStreamTest, StreamsThatAreGoneAreForgotten) {
  Start(64 * kMiB);
  for (int i = 0; i < 300; ++i) {
    Stream stream = NewStream();
    Drop(Keep(kMiB, stream));
    Retire(stream);
    Finish();
  }
  EXPECT_LE(Count("events"), 100U);
}

TEST_F(StreamsTest, AnUndeclaredReadOnAnAttachedStreamIsSafe) {
  for (const bool trim : {false, true}) {
    Start(64 * kMiB);
    Stream owner = NewAttachedStream();
    Stream reader = NewAttachedStream();
    void* block = Keep(64 * kMiB, owner);
    Finish();
    patterns().Read(block, reader);
    patterns().Forget(block);
    Must(allocator().Free(block));
    if (trim) Must(allocator().Trim());
    Stream writer = NewAttachedStream();
    Keep(64 * kMiB, writer);
    Must(TestGpu().Synchronize(writer));
    StartOver();
  }
}

TEST_F(StreamsTest, OnlyThePreciseRuleIgnoresABusyBystander) {
  for (const bool precise : {false, true}) {
    Start(64 * kMiB, precise ? "reuse=declared_streams" : "reuse=all_streams");
    Stream owner = NewAttachedStream();
    Drop(Keep(64 * kMiB, owner));
    Must(TestGpu().Synchronize(owner));
    Sim().launch(NewAttachedStream(), 0, 0, 0);
    Drop(Keep(64 * kMiB, owner));
    Must(TestGpu().Synchronize(owner));
    EXPECT_EQ(Count("stream_waits"), 0U);
    Keep(64 * kMiB, NewAttachedStream());
    EXPECT_EQ(Count("stream_waits"), precise ? 0U : 1U);
    StartOver();
  }
}

TEST_F(StreamsTest, WithReuseOffMemoryChangesStreamsOnlyAsALastResort) {
  Start(136 * kMiB, "reuse=same_stream");
  void* freed = Keep(64 * kMiB, NewAttachedStream());
  Drop(freed);
  Finish();
  Stream other = NewAttachedStream();
  Keep(64 * kMiB, other);
  EXPECT_EQ(Physical(), 128 * kMiB);
  Keep(64 * kMiB, other);
  EXPECT_EQ(stats().stream_waits, 0U);
}

TEST_F(StreamsTest, BlocksOutliveTheDetachingOfTheirStream) {
  Start(64 * kMiB);
  Stream stream = NewAttachedStream();
  Must(allocator().AttachStream(stream));
  void* block = Keep(64 * kMiB, stream);
  patterns().Read(block, stream);
  Must(allocator().DetachStream(stream));
  EXPECT_ERROR(allocator().DetachStream(stream), kInvalidArgument, "not attached");
  DestroyStream(stream);
  patterns().Forget(block);
  Must(allocator().Free(block));
  Keep(64 * kMiB, NewAttachedStream());
}

TEST_F(StreamsTest, AStreamMayBeAttachedAfterItHasAllocated) {
  Start(64 * kMiB);
  Stream stream = NewRawStream();
  void* before = Keep(32 * kMiB, stream);
  Drop(Keep(32 * kMiB, stream));
  Must(allocator().AttachStream(stream));
  Drop(before);
  Keep(64 * kMiB, NewRawStream());
}

TEST_F(StreamsTest, BothSpellingsOfTheLegacyStreamAreOneStream) {
  for (const bool attached : {false, true}) {
    Start(64 * kMiB);
    if (attached) Must(allocator().AttachStream(CU_STREAM_LEGACY));
    Drop(Keep(64 * kMiB, nullptr));
    Drop(Keep(64 * kMiB, CU_STREAM_LEGACY));
    EXPECT_EQ(stats().misses, 1U);
    Keep(64 * kMiB, NewRawStream());
    StartOver();
  }
}

TEST_F(StreamsTest, ThePerThreadHandleIsAnotherStreamOnEachThread) {
  Start(64 * kMiB);
  EXPECT_ERROR(allocator().AttachStream(CU_STREAM_PER_THREAD), kInvalidArgument, "per-thread");
  Drop(Keep(64 * kMiB, CU_STREAM_PER_THREAD));
  OnAnotherThread([&] { Drop(Keep(64 * kMiB, CU_STREAM_PER_THREAD)); });
  Keep(64 * kMiB, CU_STREAM_PER_THREAD);
}

TEST_F(StreamsTest, APerThreadBlockFreedElsewhereWaitsForItsOwnThreadsWork) {
  for (const bool per_thread_taker : {true, false}) {
    Start(64 * kMiB);
    void* block = nullptr;
    OnAnotherThread([&] {
      block = Keep(64 * kMiB, CU_STREAM_PER_THREAD);
      patterns().Read(block, CU_STREAM_PER_THREAD);
    });
    patterns().Forget(block);
    Must(allocator().Free(block));
    Keep(64 * kMiB, per_thread_taker ? CU_STREAM_PER_THREAD : NewRawStream());
    StartOver();
  }
}

}  // namespace
}  // namespace unfrag::test
