// Work that the allocator is never told of: on other libraries' streams, and in graphs' launches.

#include "tests/support/device_fixture.h"
#include "unfrag/sleep.h"

namespace unfrag::test {
namespace {

constexpr uint64_t kBlock = 64 * kMiB;

class UnseenWorkTest : public DeviceTest {
 protected:
  void StartAsAFramework(uint64_t capacity = kGiB, const char* options = "") {
    Sim();  // The work must not end by itself.
    Start(capacity, options);
    allocator().ExpectUnseenWork();
    first_ = NewAttachedStream();
    second_ = NewAttachedStream();
    unnamed_ = NewRawStream();
  }

  // Returns a block that has been freed while another library still reads it.
  void* FreeUnderAReader(uint64_t bytes = kBlock) {
    void* block = Must(allocator().Allocate(bytes, first_));
    Sim().launch(unnamed_, AddressOf(block), bytes, UNFRAG_SIM_READ);
    Must(allocator().Free(block));
    return block;
  }

  // A block that a live graph writes to, and that has been freed.
  void* FreeUnderAGraph(bool allocates = true) {
    void* workspace = Must(allocator().Allocate(kBlock, first_));
    pool_ = Must(allocator().CreatePool());
    BeginCapture(first_, pool_);
    if (allocates) Must(allocator().Free(Must(allocator().Allocate(kMiB, first_))));
    Sim().launch(first_, AddressOf(workspace), kBlock, UNFRAG_SIM_WRITE);
    graph_ = EndCapture(first_);
    Must(allocator().Free(workspace));
    Finish();
    return workspace;
  }

  void TearDown() override {
    graph_.reset();
    DeviceTest::TearDown();
  }

  Stream first_ = nullptr;
  Stream second_ = nullptr;
  Stream unnamed_ = nullptr;
  PoolId pool_ = PoolId::kDefault;
  std::unique_ptr<Graph> graph_;
};

TEST_F(UnseenWorkTest, AReaderIsNotOvertakenAndOnceItEndsTheMemoryPassesOn) {
  StartAsAFramework();
  void* freed = FreeUnderAReader();
  EXPECT_NE(Keep(kBlock, second_), freed);
  Finish();
  EXPECT_EQ(Keep(kBlock, second_), freed);
  EXPECT_EQ(stats().stream_waits + stats().host_waits, 0U);
}

TEST_F(UnseenWorkTest, OnAFullDeviceAStreamWaitsForTheReaderToo) {
  StartAsAFramework(kBlock);
  FreeUnderAReader();
  Keep(kBlock, second_);
  EXPECT_EQ(stats().host_waits, 0U);
}

TEST_F(UnseenWorkTest, ADriverThatCannotFenceTheDeviceKeepsMemoryWithItsStream) {
  Must(Sim().Configure("driver_version=12000"));
  StartAsAFramework(2 * kBlock + 8 * kMiB);
  void* freed = FreeUnderAReader();
  EXPECT_NE(Keep(kBlock, second_), freed);
  EXPECT_EQ(Keep(kBlock, second_), freed);
  EXPECT_EQ(stats().host_waits, 1U);
}

TEST_F(UnseenWorkTest, AnOldAddressStaysMappedUntilItsStreamHasPassedTheRemap) {
  StartAsAFramework(kGiB, "slack=0");
  void* freed = Must(allocator().Allocate(kBlock, first_));
  Must(allocator().Allocate(2 * kMiB, first_));
  Sim().launch(unnamed_, AddressOf(freed), kBlock, UNFRAG_SIM_READ);
  Must(allocator().Free(freed));
  Must(allocator().Summary());  // The stream has passed the free.
  OrderAfter(first_, unnamed_);
  Keep(2 * kBlock, first_);
  Must(allocator().Trim(kUnlimited));
  EXPECT_GT(stats().stale_mappings, 0U);
  Finish();
  Must(allocator().Trim(kUnlimited));
  EXPECT_EQ(stats().stale_mappings, 0U);
}

TEST_F(UnseenWorkTest, ATrimWaitsForEveryStreamWhetherThatWasAskedForOrNot) {
  Sim();
  Start(kGiB);
  first_ = NewAttachedStream();
  unnamed_ = NewRawStream();
  FreeUnderAReader();
  Must(allocator().Trim());
  EXPECT_EQ(Physical(), 0U);
}

TEST_F(UnseenWorkTest, AProgramOfOneStreamLeavesAnUnknownCaptureAlone) {
  StartAsAFramework();
  MUST_CUDA(cuStreamBeginCapture, unnamed_, CU_STREAM_CAPTURE_MODE_GLOBAL);
  Checkerboard(8, 32 * kMiB, first_);
  for (int i = 0; i < 5000; ++i) Must(allocator().Free(Must(allocator().Allocate(kBlock, first_))));
  Must(allocator().Trim());
  Graph(unnamed_).Launch(unnamed_);
}

TEST_F(UnseenWorkTest, AForeignStreamKeepsItsMemoryAndIsNeverTouched) {
  StartAsAFramework(2 * kBlock + 8 * kMiB);
  int never_a_stream = 0;
  auto* const name = reinterpret_cast<Stream>(&never_a_stream);
  Must(allocator().AttachForeignStream(name));
  MUST_CUDA(cuStreamBeginCapture, unnamed_, CU_STREAM_CAPTURE_MODE_GLOBAL);
  void* freed = Must(allocator().Allocate(kBlock, name));
  Must(allocator().Free(freed));
  EXPECT_NE(Must(allocator().Allocate(kBlock, second_)), freed);
  Graph(unnamed_).Launch(unnamed_);
  EXPECT_EQ(Keep(kBlock, second_), freed) << "as the last resort";
}

TEST_F(UnseenWorkTest, AnyStreamMayAllocateInACaptureThatNobodyAnnounced) {
  for (const bool attached : {true, false}) {
    StartAsAFramework();
    Stream stream = attached ? first_ : unnamed_;
    MUST_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    void* scratch = Must(allocator().Allocate(kBlock, stream));
    Sim().launch(stream, AddressOf(scratch), kBlock, UNFRAG_SIM_WRITE);
    Must(allocator().Free(scratch));
    graph_ = std::make_unique<Graph>(stream);
    Finish();
    EXPECT_NE(Keep(kBlock, second_), scratch);
    graph_->Launch(stream);
    graph_.reset();
    StartOver();
  }
}

TEST_F(UnseenWorkTest, AStreamThatIsNotAttachedMayJoinAnAnnouncedCapture) {
  Start(kGiB);
  Stream own = NewAttachedStream();
  Stream joined = NewRawStream();
  const PoolId pool = Must(allocator().CreatePool());
  BeginCapture(own, pool);
  OrderAfter(joined, own);
  void* block = Must(allocator().Allocate(kBlock, joined));
  EXPECT_EQ(Must(allocator().FindBlock(block)).pool, pool);
  Must(allocator().Free(block));
  EXPECT_EQ(Must(allocator().Allocate(kBlock, joined)), block);
  OrderAfter(own, joined);
  EndCapture(own)->Launch(own);
}

TEST_F(UnseenWorkTest, WhatAGraphMayTouchStaysWithItsStreamUntilTheGraphIsGone) {
  for (const bool allocates : {true, false}) {
    StartAsAFramework();
    void* workspace = FreeUnderAGraph(allocates);
    EXPECT_NE(Keep(kBlock, second_), workspace);
    graph_->Launch(first_);
    graph_.reset();
    Must(allocator().ReleasePool(pool_));
    Sim().drain();
    EXPECT_EQ(Keep(kBlock, second_), workspace);
    StartOver();
  }
}

TEST_F(UnseenWorkTest, OrUntilTheCacheIsEmptied) {
  StartAsAFramework();
  FreeUnderAGraph();
  Must(allocator().Trim());
  EXPECT_LT(Physical(), kBlock);
}

TEST_F(UnseenWorkTest, NeitherTheReserveNorADeletedPoolLetsGoOfIt) {
  StartAsAFramework(8 * kGiB);
  void* workspace = FreeUnderAGraph();
  const PoolId deleted = Must(allocator().CreatePool());
  Keep(2 * kMiB, second_, {.pool = deleted});
  Drop(Keep(kBlock, second_, {.pool = deleted}));
  Must(allocator().ReleasePool(deleted));
  Must(allocator().Trim(Physical() - kBlock));
  Keep(8 * kGiB - Physical() - 140 * kMiB, second_);
  EXPECT_FALSE(Overlap(Keep(30 * kMiB, second_), 30 * kMiB, workspace, kBlock));
  graph_->Launch(first_);
}

TEST_F(UnseenWorkTest, NorDoesTheEndOfTheGraphWhosePoolItLiesIn) {
  StartAsAFramework();
  const PoolId older_pool = Must(allocator().CreatePool());
  BeginCapture(first_, older_pool);
  void* workspace = Must(allocator().Allocate(kBlock, first_));
  std::unique_ptr<Graph> older = EndCapture(first_);
  BeginCapture(first_, Must(allocator().CreatePool()));
  Sim().launch(first_, AddressOf(workspace), kBlock, UNFRAG_SIM_WRITE);
  graph_ = EndCapture(first_);
  older.reset();
  Must(allocator().ReleasePool(older_pool));
  Must(allocator().Free(workspace));
  Sim().drain();
  Keep(kBlock, second_);
  graph_->Launch(first_);
}

TEST_F(UnseenWorkTest, GraphsOfAStreamThatIsAttachedOnlyToCaptureShareTheirPool) {
  StartAsAFramework();
  const PoolId pool = Must(allocator().CreatePool());
  std::vector<std::unique_ptr<Graph>> graphs;
  for (int graph = 0; graph < 3; ++graph) {
    Must(allocator().AttachStream(unnamed_));
    BeginCapture(unnamed_, pool);
    Must(allocator().Free(Must(allocator().Allocate(kBlock, unnamed_))));
    graphs.push_back(EndCapture(unnamed_));
    Must(allocator().DetachStream(unnamed_));
  }
  EXPECT_EQ(Physical(), kBlock);
}

TEST_F(UnseenWorkTest, SoDoGraphsThatUseTheirBlocksOnAStreamThatIsNotAttached) {
  StartAsAFramework();
  const PoolId pool = Must(allocator().CreatePool());
  std::vector<std::unique_ptr<Graph>> graphs;
  for (int graph = 0; graph < 3; ++graph) {
    BeginCapture(first_, pool);
    void* block = Must(allocator().Allocate(kBlock, first_));
    OrderAfter(unnamed_, first_);
    Must(allocator().RecordUse(block, unnamed_));
    Must(allocator().Free(block));
    OrderAfter(first_, unnamed_);
    graphs.push_back(EndCapture(first_));
  }
  EXPECT_EQ(Physical(), kBlock);
}

TEST_F(UnseenWorkTest, ItsAddressesStayMappedWhenItsOwnStreamMovesIt) {
  StartAsAFramework(kGiB, "slack=0");
  FreeUnderAGraph();
  Keep(kMiB * 2, second_);
  for (int i = 2; i < 6; ++i) {
    Drop(Keep(i * kBlock, first_));
    Finish();
    Must(allocator().Trim(kUnlimited));
    graph_->Launch(first_);
  }
  EXPECT_GT(stats().remapped_bytes, 0U);
}

TEST_F(UnseenWorkTest, StreamsThatAGraphCannotTouchStillTakeTurns) {
  StartAsAFramework(8 * kGiB);
  FreeUnderAGraph();
  for (int turn = 0; turn < 4; ++turn) {
    Drop(Keep(kGiB, NewAttachedStream()));
    Finish();
  }
  EXPECT_LT(Physical(), 2 * kGiB);
}

TEST_F(UnseenWorkTest, OneGraphsScratchIsNeverAnotherStreamsEvenAfterATrimOrSleep) {
  Start(kGiB);
  Stream first = NewAttachedStream();
  const PoolId pool = Must(allocator().CreatePool());
  BeginCapture(first, pool);
  void* scratch = Must(allocator().Allocate(kBlock, first));
  void* output = Must(allocator().Allocate(kBlock, first));
  Must(allocator().Free(scratch));
  graph_ = EndCapture(first);
  Must(allocator().FreeSync(output));
  Drop(Keep(kBlock));
  Must(allocator().Trim());
  Must(Sleep(allocator(), pool, Contents::kDrop));
  Must(Wake(allocator(), pool));
  void* other = Keep(kBlock, NewAttachedStream(), {.pool = pool});
  EXPECT_FALSE(Overlap(other, kBlock, scratch, kBlock) || Overlap(other, kBlock, output, kBlock));
}

TEST_F(UnseenWorkTest, ADestroyedGraphsMemoryServesTheNextRequestThatNeedsIt) {
  Start(4 * kBlock);
  Stream stream = NewAttachedStream();
  const PoolId pool = Must(allocator().CreatePool());
  BeginCapture(stream, pool);
  Must(allocator().Free(Must(allocator().Allocate(3 * kBlock, stream))));
  EndCapture(stream)->Launch(NewRawStream());
  Must(allocator().ReleasePool(pool));
  Keep(3 * kBlock);
}

}  // namespace
}  // namespace unfrag::test
