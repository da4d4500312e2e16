// Failure changes nothing: each driver call of each workload fails in turn.

#include "tests/support/fault_fixture.h"

namespace unfrag::test {
namespace {

INSTANTIATE_TEST_SUITE_P(, FaultTest, testing::ValuesIn(kEveryFault),
                         testing::PrintToStringParamName());

TEST_P(FaultTest, GrowingRemappingAndTrimming) {
  Sweep([&] {
    Start(130 * kMiB, "slack=0");
    Stream attached = NewAttachedStream();
    KeepStep(kKiB, attached);
    void* first = KeepStep(32 * kMiB, attached);
    KeepStep(16 * kMiB, attached);
    void* second = KeepStep(32 * kMiB, attached);
    KeepStep(8 * kMiB, attached);
    DropStep(first);
    DropStep(second);
    void* built = KeepStep(88 * kMiB, attached);  // Both moves and grows.
    DropStep(built);
    Step([&] { return allocator().Trim(64 * kMiB); });
    KeepStep(32 * kMiB, attached);
    Step([&] { return allocator().Trim(); });
    EXPECT_GT(stats().remapped_bytes, 0U);
    Keep(Must(allocator().LargestAllocation()), NewRawStream());
    EXPECT_EQ(Physical(), 130 * kMiB);
  });
}

TEST_P(FaultTest, PassingMemoryBetweenStreams) {
  Sweep([&] {
    Start(64 * kMiB);
    Stream attached = NewRawStream();
    Stream raw = NewRawStream();
    Step([&] { return allocator().AttachStream(attached); });
    void* first = KeepStep(16 * kMiB, attached);
    void* pivot = KeepStep(16 * kMiB, attached);
    void* second = KeepStep(32 * kMiB, raw);
    OrderAfter(raw, attached);
    patterns().Read(first, raw);
    Step([&] { return allocator().RecordUse(first, raw); });
    DropStep(first);
    DropStep(second);
    DropStep(KeepStep(48 * kMiB, nullptr));
    DropStep(pivot);
    Step([&] { return allocator().DetachStream(attached); });
    DestroyStream(attached);
    KeepStep(kMiB, raw);  // Trades a large chunk for a small one.
    void* streamless = Step([&] { return allocator().AllocateSync(32 * kMiB); });
    patterns().Write(streamless, 32 * kMiB, NewRawStream());
    patterns().Forget(streamless);
    Step([&] { return allocator().FreeSync(streamless); });
    KeepStep(48 * kMiB, raw);
  });
}

TEST_P(FaultTest, Evicting) {
  Sweep([&] {
    Start(64 * kMiB);
    Stream stream = NewAttachedStream();
    std::vector<void*> cache(6);
    for (void*& entry : cache) entry = KeepStep(8 * kMiB, stream);
    const EvictorId evictor = Must(allocator().AddEvictor([&](const Shortage&) {
      if (cache.empty()) return false;
      NoteEviction(8 * kMiB);
      patterns().Forget(cache.back());
      Must(allocator().Free(cache.back()));
      cache.pop_back();
      return true;
    }));
    KeepStep(40 * kMiB, stream);
    EXPECT_LT(cache.size(), 4U);
    Must(allocator().RemoveEvictor(evictor));
  });
}

TEST_P(FaultTest, FencingTheWholeDevice) {
  Sweep([&] {
    Start(64 * kMiB);
    allocator().ExpectUnseenWork();
    for (int turn = 0; turn < 3; ++turn)
      DropStep(KeepStep(40 * kMiB, turn == 1 ? NewRawStream() : nullptr));
    Must(allocator().AttachForeignStream(NewRawStream()));
    DropStep(KeepStep(40 * kMiB, NewRawStream()));
    Step([&] { return allocator().Trim(); });
  });
}

TEST_P(FaultTest, OverflowingAndGivingTheHostBack) {
  Sweep([&] {
    Start(16 * kMiB, "overflow=64MiB");
    Stream stream = NewAttachedStream();
    DropStep(KeepStep(kKiB, stream, {.no_overflow = true}));
    void* weights = KeepStep(12 * kMiB, stream);
    void* first = KeepStep(6 * kMiB, stream);
    void* second = KeepStep(6 * kMiB, stream);
    DropStep(first);
    DropStep(KeepStep(10 * kMiB, NewRawStream()));
    DropStep(second);
    DropStep(weights);
    EXPECT_GE(stats().overflowed_bytes, 22 * kMiB);
    Step([&] { return allocator().Trim(); });
    EXPECT_EQ(Count("host_bytes"), 0U);
  });
}

TEST_P(FaultTest, ReservingAndChangingTheBudget) {
  Sweep([&] {
    Start(128 * kMiB);
    Keep(kMiB);
    Step([&] { return allocator().Reserve(50 * kMiB); });
    EXPECT_GE(Physical(), 50 * kMiB);
    Drop(Keep(40 * kMiB));
    Step([&] { return allocator().SetBudget(18 * kMiB); });
    EXPECT_LE(Physical(), 18 * kMiB);
    Step([&] { return allocator().Summary(); });
  });
}

TEST_P(FaultTest, CapturingAGraphAndReleasingItsPool) {
  Sweep([&] {
    Start(64 * kMiB);
    Stream stream = NewAttachedStream();
    const PoolId pool = Must(allocator().CreatePool());
    Drop(Keep(16 * kMiB, stream));
    Finish();
    Step([&] { return allocator().BeginCapture(stream, pool); });
    MUST_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    void* block = KeepStep(32 * kMiB, stream);
    Step([&] { return allocator().Free(block); });
    auto graph = EndCapture(stream);
    Step([&] { return allocator().ReleasePool(pool); });
    Step([&] { return allocator().Trim(); });
    graph->Launch(stream);
    patterns().Verify();
    patterns().Forget(block);
    graph.reset();
    Step([&] { return allocator().Trim(); });
    EXPECT_EQ(Physical(), 0U);
  });
}

TEST_P(FaultTest, WithNoCurrentContext) {
  Sweep([&] {
    Start(64 * kMiB);
    Stream stream = NewRawStream();
    void* block = Step([&] {
      MUST_CUDA(cuCtxSetCurrent, nullptr);
      absl::StatusOr<void*> allocated = allocator().Allocate(kMiB, stream);
      EXPECT_EQ(CurrentContext(), nullptr);
      const OwnCalls own;
      Must(TestGpu().MakeCurrent());
      return allocated;
    });
    patterns().Write(block, kMiB, stream);
  });
}

// These calls have no later chance to clean up, so they must get past a passing fault.
class PassingFaultTest : public FaultTest {};
INSTANTIATE_TEST_SUITE_P(, PassingFaultTest,
                         testing::Values(Fault::kOneCall, Fault::kThreeCalls, Fault::kOutOfMemory),
                         testing::PrintToStringParamName());

TEST_P(PassingFaultTest, CreatingAndDestroyingTheAllocator) {
  Sweep([&] {
    allocator_ = Step([&] { return Allocator::Create(TestGpu().AllocatorOptions()); });
    Checkerboard(2, 16 * kMiB, NewRawStream());
    Step([&] {
      allocator_.reset();
      return absl::OkStatus();
    });
  });
}

using DriverFaultTest = DeviceTest;

TEST_F(DriverFaultTest, AnAccessCallThatIsNowAndThenNotReadyIsRepeated) {
  Start(kGiB);
  Sim().fail("cuMemSetAccess", 1, 2, CUDA_ERROR_NOT_READY, UNFRAG_SIM_PARTIAL);
  Keep(64 * kMiB);
  EXPECT_EQ(Count("failures"), 2U);
}

TEST_F(DriverFaultTest, WhenOthersTakeTheMemoryForGrowthFreeChunksMoveInstead) {
  Start(kGiB, "slack=500%");
  Checkerboard(8, 32 * kMiB);
  const DriverHook thief([](std::string_view function) {
    if (function == "cuMemCreate") Must(Sim().Configure("taken=768MiB"));
  });
  Keep(128 * kMiB);
  EXPECT_EQ(Physical(), 256 * kMiB);
}

TEST_F(DriverFaultTest, ADriverThatNeverDeliversWhatItReportsEndsInAnError) {
  Start(kGiB);
  Keep(32 * kMiB);
  Sim().fail("cuMemCreate", 3, UNFRAG_SIM_FOREVER, CUDA_ERROR_OUT_OF_MEMORY, 0);
  EXPECT_ERROR(allocator().Allocate(512 * kMiB), kResourceExhausted, "cuMemCreate");
  EXPECT_EQ(Physical(), 32 * kMiB);
}

TEST_F(DriverFaultTest, ADeadDriverGivesErrorsAndWarmCallsStillWork) {
  Start(kGiB);
  Stream stream = NewAttachedStream();
  Drop(Keep(32 * kMiB, stream));
  Sim().fail(nullptr, 1, UNFRAG_SIM_FOREVER, CUDA_ERROR_ILLEGAL_ADDRESS, 0);
  EXPECT_ERROR(allocator().Allocate(64 * kMiB, stream), kInternal, "ILLEGAL_ADDRESS");
  EXPECT_ERROR(allocator().Trim(), kInternal, "ILLEGAL_ADDRESS");
  Keep(32 * kMiB, stream);
}

}  // namespace
}  // namespace unfrag::test
