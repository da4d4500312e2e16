// CUDA graphs. EndCapture ends the test if any call has invalidated the capture.

#include <future>
#include <thread>

#include "tests/support/device_fixture.h"
#include "unfrag/growable_buffer.h"
#include "unfrag/sharing.h"
#include "unfrag/sleep.h"

namespace unfrag::test {
namespace {

class GraphsTest : public DeviceTest {
 protected:
  void StartWithPool(uint64_t capacity) {
    Start(capacity);
    stream_ = NewAttachedStream();
    pool_ = Must(allocator().CreatePool("graph"));
  }

  // A block that the capture writes and frees.
  void* Scratch(uint64_t bytes, Stream stream) {
    void* block = Must(allocator().Allocate(bytes, stream));
    const OwnCalls own;
    Must(TestGpu().Fill(block, 0x5A, bytes, stream));
    Must(allocator().Free(block));
    return block;
  }

  std::unique_ptr<Graph> CaptureScratch(uint64_t bytes) {
    BeginCapture(stream_, pool_);
    scratch_ = Scratch(bytes, stream_);
    return EndCapture(stream_);
  }

  // A GPU's driver tells of a graph's end on a thread of its own, some time later.
  void TrimUntilOnlyHolding(uint64_t bytes) {
    for (int tries = 0; tries < 500; ++tries) {
      Must(allocator().Trim());
      if (Physical() == bytes) break;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    EXPECT_EQ(Physical(), bytes);
  }

  // Every operation that could wait, query, record or unmap, with work held on other streams.
  void DisturbInEveryWay(Stream attached, Stream raw) {
    Allocator& guest = allocator();
    for (Stream stream : {attached, raw}) {
      for (void* survivor : Checkerboard(4, 16 * kMiB, stream)) {
        Must(guest.RecordUse(survivor, stream == raw ? attached : raw));
        Drop(survivor);
      }
    }
    EXPECT_ERROR(guest.Allocate(kGiB, attached), kResourceExhausted, "out of memory");
    Must(guest.Trim());
    Must(guest.Reserve(Physical() + 16 * kMiB));
    Must(guest.Summary());
    Must(guest.TakeSnapshot());
    Must(guest.Audit());
    Must(guest.DetachStream(NewAttachedStream()));
    Drop(Must(KeepDedicated(raw)));
    Must(Must(GrowableBuffer::Create(guest, kGiB))->Resize(20 * kMiB, attached));

    void* streamless = Must(guest.AllocateSync(kMiB));
    EXPECT_ERROR(guest.FreeSync(streamless), kFailedPrecondition, "captur");
    const PoolId other = Must(guest.CreatePool());
    EXPECT_ERROR(Sleep(guest, other, Contents::kKeep), kFailedPrecondition, "captur");
    Must(guest.ReleasePool(other));
    Must(guest.SetBudget(kMiB));
    Must(guest.SetBudget(kGiB));
  }

  absl::StatusOr<void*> KeepDedicated(Stream stream) {
    absl::StatusOr<void*> block = AllocateDedicated(allocator(), kMiB, stream);
    if (block.ok()) patterns().Write(*block, kMiB, stream);
    return block;
  }

  Stream stream_ = nullptr;
  PoolId pool_ = PoolId::kDefault;
  void* scratch_ = nullptr;
};

TEST_F(GraphsTest, AGraphKeepsItsAddressesAndPagesThroughRemapsAndTrims) {
  StartWithPool(320 * kMiB);
  const auto graph = CaptureScratch(64 * kMiB);
  const tool::Simulator* simulator = TestGpu().simulator();
  const auto page = [&] {
    return simulator ? simulator->physical_address(AddressOf(scratch_)) : 0;
  };
  const uint64_t page_at_capture = page();
  Must(allocator().ReleasePool(pool_));
  Must(allocator().Trim());
  Checkerboard(8, 32 * kMiB);
  Keep(128 * kMiB);
  EXPECT_ERROR(allocator().Allocate(64 * kMiB), kResourceExhausted, "64.00 MiB  free, pinned");
  Must(allocator().Trim());
  graph->Launch(NewRawStream());
  EXPECT_EQ(WordAt(scratch_), 0x5A5A5A5AU);
  EXPECT_EQ(page(), page_at_capture);
}

class SideStreamsInACaptureTest : public GraphsTest {
 protected:
  void StartWithSideStream(uint64_t capacity) {
    StartWithPool(capacity);
    side_ = NewAttachedStream();
  }

  // A block that the side stream writes, after the capture's own.
  absl::StatusOr<void*> UseOnTheSide() {
    absl::StatusOr<void*> block = allocator().Allocate(64 * kMiB, stream_);
    if (!block.ok()) return block;
    Must(allocator().RecordUse(*block, side_));
    const OwnCalls own;
    Must(TestGpu().LaunchWrite(*block, 64 * kMiB, stream_));
    OrderAfter(side_, stream_);
    Must(TestGpu().LaunchWrite(*block, 64 * kMiB, side_));
    return block;
  }

  Stream side_ = nullptr;
};

TEST_F(SideStreamsInACaptureTest, ABlockIsReusedOnceTheyHaveJoined) {
  for (const int later_nodes : {0, 100}) {
    StartWithSideStream(kGiB);
    BeginCapture(stream_, pool_);
    for (int round = 0; round < 32; ++round) {
      Must(allocator().Free(Must(UseOnTheSide())));
      OrderAfter(stream_, side_);
      for (int node = 0; node < later_nodes; ++node) Scratch(512, stream_);
    }
    EndCapture(stream_)->Launch(NewRawStream());
    EXPECT_LT(Physical(), 128 * kMiB);
    StartOver();
  }
}

TEST_F(SideStreamsInACaptureTest, UntilThenItIsNotAndTheErrorSaysWhy) {
  StartWithSideStream(200 * kMiB);
  BeginCapture(stream_, pool_);
  for (int round = 0; round < 3; ++round) Must(allocator().Free(Must(UseOnTheSide())));
  EXPECT_ERROR(UseOnTheSide(), kResourceExhausted, "record_stream");
  OrderAfter(stream_, side_);
  Scratch(128 * kMiB, stream_);
  EndCapture(stream_)->Launch(NewRawStream());
}

TEST_F(SideStreamsInACaptureTest, AJoinSaysNothingOfWorkOutsideTheGraph) {
  Sim();  // The work must not end by itself.
  StartWithSideStream(kGiB);
  void* early = Must(allocator().Allocate(64 * kMiB, stream_, {.pool = pool_}));
  Must(allocator().RecordUse(early, side_));
  BeginCapture(stream_, pool_);
  Sim().launch(side_, AddressOf(early), 64 * kMiB, UNFRAG_SIM_WRITE);
  Must(allocator().Free(early));
  OrderAfter(side_, stream_);
  OrderAfter(stream_, side_);
  EXPECT_NE(Scratch(64 * kMiB, stream_), early);
  EndCapture(stream_)->Launch(NewRawStream());
}

TEST_F(GraphsTest, ACaptureThatStartsSmallCanStillHaveEveryIdleChunk) {
  StartWithPool(24 * kGiB);
  Drop(Keep(22 * kGiB));
  Finish();
  BeginCapture(stream_, pool_);
  Scratch(2 * kMiB, stream_);
  Scratch(4 * kGiB, stream_);
  EndCapture(stream_)->Launch(stream_);
}

// Each keeps its output, as a server's graphs do, and needs two large blocks on the way.
TEST_F(GraphsTest, GraphsThatShareAPoolFillTheGapsThatOthersLeave) {
  StartWithPool(kGiB);
  std::vector<std::unique_ptr<Graph>> graphs;
  for (uint64_t size = 64 * kMiB; size > 0; size -= 8 * kMiB) {
    BeginCapture(stream_, pool_);
    void* input = Must(allocator().Allocate(size, stream_));
    void* hidden = Must(allocator().Allocate(4 * size, stream_));
    Must(allocator().Free(input));
    Must(allocator().Free(hidden));
    Scratch(5 * size, stream_);
    Must(allocator().Allocate(size / 32, stream_));
    graphs.push_back(EndCapture(stream_));
  }
  EXPECT_LE(Physical(), 324 * kMiB);
}

TEST_F(GraphsTest, APoolReturnsOnlyAfterItsLastGraphAndLastReplay) {
  StartWithPool(256 * kMiB);
  auto first = CaptureScratch(64 * kMiB);
  const void* first_scratch = scratch_;
  auto second = CaptureScratch(64 * kMiB);
  EXPECT_EQ(scratch_, first_scratch);
  Must(allocator().ReleasePool(pool_));
  first.reset();
  TrimUntilOnlyHolding(64 * kMiB);
  second->Launch(NewRawStream());
  second.reset();
  Must(allocator().Trim());
  Finish();
  TrimUntilOnlyHolding(0);
}

TEST_F(GraphsTest, AGraphTakesNoChunkThatWorkStillUses) {
  StartWithPool(256 * kMiB);
  Drop(Keep(128 * kMiB, stream_));
  const auto graph = CaptureScratch(128 * kMiB);
  graph->Launch(NewRawStream());
  EXPECT_EQ(WordAt(scratch_), 0x5A5A5A5AU);
}

TEST_F(GraphsTest, AGraphTakesChunksWhoseWorkHasEnded) {
  StartWithPool(128 * kMiB);
  Drop(Keep(128 * kMiB, stream_));
  Finish();
  CaptureScratch(128 * kMiB)->Launch(stream_);
  EXPECT_EQ(stats().remapped_bytes, 128 * kMiB);
}

TEST_F(GraphsTest, RunningOutDuringACaptureExplainsItselfAndSparesTheCapture) {
  Sim();
  StartWithPool(128 * kMiB);
  Drop(Keep(96 * kMiB, NewAttachedStream()));
  BeginCapture(stream_, pool_);
  EXPECT_ERROR(allocator().Allocate(64 * kMiB, stream_), kResourceExhausted,
               "trim before the capture");
  Scratch(32 * kMiB, stream_);
  EndCapture(stream_)->Launch(stream_);
}

TEST_F(GraphsTest, AFailedCaptureIsCleanedUp) {
  StartWithPool(128 * kMiB);
  BeginCapture(stream_, pool_);
  Scratch(128 * kMiB, stream_);
  EXPECT_NE(TRY_CUDA(cuStreamSynchronize, stream_), CUDA_SUCCESS);
  if (TestGpu().simulator() != nullptr) Sim().clear_reports();  // That breach was the test's.
  EXPECT_ERROR(allocator().Allocate(kMiB, stream_), kFailedPrecondition, "invalidated");
  CUgraph graph = nullptr;
  EXPECT_NE(TRY_CUDA(cuStreamEndCapture, stream_, &graph), CUDA_SUCCESS);
  Must(allocator().EndCapture(stream_));
  TrimUntilOnlyHolding(0);
  Keep(128 * kMiB, stream_);
}

TEST_F(GraphsTest, OnlyStreamsInTheCaptureAllocateFromItsPool) {
  StartWithPool(256 * kMiB);
  Stream joined = NewAttachedStream();
  Stream outside = NewAttachedStream();
  for (Stream stream : {stream_, joined}) Drop(Keep(kMiB, stream));  // Tempting hits.
  const auto pool_of = [&](Stream stream) {
    return Must(allocator().FindBlock(Must(allocator().Allocate(kMiB, stream)))).pool;
  };
  BeginCapture(stream_, pool_);
  OrderAfter(joined, stream_);
  EXPECT_EQ(pool_of(stream_), pool_);
  EXPECT_EQ(pool_of(joined), pool_);
  EXPECT_EQ(pool_of(outside), PoolId::kDefault);
  OrderAfter(stream_, joined);
  const auto graph = EndCapture(stream_);
  EXPECT_EQ(pool_of(stream_), PoolId::kDefault);
}

TEST_F(GraphsTest, ParallelBranchesOfAGraphDoNotShareMemory) {
  StartWithPool(256 * kMiB);
  Stream branch = NewAttachedStream();
  BeginCapture(stream_, pool_);
  OrderAfter(branch, stream_);
  void* on_main = Scratch(32 * kMiB, stream_);
  EXPECT_FALSE(Overlap(Scratch(32 * kMiB, branch), 32 * kMiB, on_main, 32 * kMiB));

  void* shared = Must(allocator().Allocate(32 * kMiB, stream_));
  Must(allocator().RecordUse(shared, branch));
  Must(allocator().Free(shared));
  EXPECT_FALSE(Overlap(Scratch(32 * kMiB, stream_), 32 * kMiB, shared, 32 * kMiB));
  OrderAfter(stream_, branch);
  EndCapture(stream_)->Launch(stream_);
}

TEST_F(GraphsTest, APoolNamedDuringACaptureIsPinnedToo) {
  StartWithPool(256 * kMiB);
  const PoolId named = Must(allocator().CreatePool());
  BeginCapture(stream_, pool_);
  Must(allocator().Free(Must(allocator().Allocate(64 * kMiB, stream_, {.pool = named}))));
  auto graph = EndCapture(stream_);
  TrimUntilOnlyHolding(64 * kMiB);
  graph.reset();
  TrimUntilOnlyHolding(0);
}

TEST_F(GraphsTest, NoCallInvalidatesACaptureOnThisThreadOrAnother) {
  for (const std::launch where : {std::launch::deferred, std::launch::async}) {
    StartWithPool(kGiB);
    Stream attached = NewAttachedStream();
    Stream raw = NewRawStream();
    void* from_before = Keep(kMiB, stream_);
    patterns().Forget(from_before);
    Drop(Keep(64 * kMiB, attached));
    BeginCapture(stream_, pool_);
    Scratch(kMiB, stream_);
    std::async(where, [&] {
      Must(TestGpu().MakeCurrent());
      Must(allocator().Free(from_before));
      DisturbInEveryWay(attached, raw);
    }).get();
    EndCapture(stream_)->Launch(stream_);
    EXPECT_EQ(stats().host_waits, 0U);
    StartOver();
  }
}

TEST_F(GraphsTest, ACaptureThatTheAllocatorKnowsNothingOfSurvives) {
  Start(144 * kMiB);  // A trim spares the capture only if the device has a page to spare.
  Stream foreign = NewRawStream();
  Stream ours = NewAttachedStream();
  MUST_CUDA(cuStreamBeginCapture, foreign, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_ERROR(allocator().Allocate(kMiB, foreign), kFailedPrecondition, "AttachStream");
  Checkerboard(4, 32 * kMiB, ours);
  Drop(Keep(64 * kMiB, NewRawStream()));
  Must(allocator().Trim());
  Graph(foreign).Launch(foreign);
}

TEST_F(GraphsTest, AnUnannouncedCaptureOnAnAttachedStreamIsAnError) {
  StartWithPool(128 * kMiB);
  MUST_CUDA(cuStreamBeginCapture, stream_, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_ERROR(allocator().Allocate(kMiB, stream_), kFailedPrecondition, "BeginCapture");
  Must(allocator().Trim());
  Graph(stream_).Launch(stream_);
}

TEST_F(GraphsTest, AFreeOnACapturingRawStreamIsRefusedAndWorksLater) {
  Start(128 * kMiB);
  Stream raw = NewRawStream();
  void* block = Keep(kMiB, raw);
  MUST_CUDA(cuStreamBeginCapture, raw, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_ERROR(allocator().Free(block), kFailedPrecondition, "capturing");
  Graph(raw).Launch(raw);
  Drop(block);
}

TEST_F(GraphsTest, ALegacyBlockMayBeFreedWhileABlockingStreamCaptures) {
  Start(128 * kMiB);
  CUstream blocking = nullptr;
  MUST_CUDA(cuStreamCreate, &blocking, CU_STREAM_DEFAULT);
  Must(allocator().AttachStream(blocking));
  void* block = Keep(128 * kMiB, nullptr);
  patterns().Read(block, nullptr);
  patterns().Forget(block);
  BeginCapture(blocking, Must(allocator().CreatePool()));
  Must(allocator().Free(block));
  Must(allocator().Trim());
  EndCapture(blocking);
  Must(allocator().DetachStream(blocking));
  MUST_CUDA(cuStreamDestroy, blocking);
  Keep(128 * kMiB, NewRawStream());
}

TEST_F(GraphsTest, TwoCapturesMayRunAtOnce) {
  StartWithPool(256 * kMiB);
  Stream second = NewAttachedStream();
  const PoolId second_pool = Must(allocator().CreatePool());
  BeginCapture(stream_, pool_);
  BeginCapture(second, second_pool);
  Scratch(32 * kMiB, stream_);
  const auto first_graph = EndCapture(stream_);
  Must(allocator().Trim());
  void* block = Must(allocator().Allocate(kMiB, second));
  EXPECT_EQ(Must(allocator().FindBlock(block)).pool, second_pool);
  EndCapture(second)->Launch(second);
}

TEST_F(GraphsTest, TheOldestDriverCapturesToo) {
  Must(Sim().Configure("driver_version=12000"));
  StartWithPool(128 * kMiB);
  const auto graph = CaptureScratch(64 * kMiB);
  TrimUntilOnlyHolding(64 * kMiB);
}

TEST_F(GraphsTest, AnnouncementsOutOfOrderAreRefused) {
  StartWithPool(128 * kMiB);
  EXPECT_ERROR(allocator().BeginCapture(NewRawStream(), pool_), kFailedPrecondition, "attach");
  EXPECT_ERROR(allocator().BeginCapture(stream_, PoolId::kDefault), kInvalidArgument, "CreatePool");
  EXPECT_ERROR(allocator().EndCapture(stream_), kFailedPrecondition, "no capture");
  BeginCapture(stream_, pool_);
  EXPECT_ERROR(allocator().BeginCapture(stream_, pool_), kFailedPrecondition, "already");
  EXPECT_ERROR(allocator().DetachStream(stream_), kFailedPrecondition, "EndCapture");
  EXPECT_ERROR(allocator().ReleasePool(pool_), kFailedPrecondition, "EndCapture");
  EXPECT_ERROR(KeepDedicated(stream_), kFailedPrecondition, "capture");
  EndCapture(stream_);
}

}  // namespace
}  // namespace unfrag::test
