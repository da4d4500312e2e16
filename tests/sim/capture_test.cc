#include <functional>
#include <thread>
#include <tuple>

#include "tests/sim/client.h"

namespace unfrag::sim {
namespace {

constexpr CUresult kBarred = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;

class Capture : public Client {
 protected:
  void Begin(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL) {
    CU(cuStreamBeginCapture(stream_, mode));
  }

  CUgraph End() {
    CUgraph graph = nullptr;
    CU(cuStreamEndCapture(stream_, &graph));
    return graph;
  }

  void ExpectInvalidated() {
    EXPECT_EQ(KeepBusy(stream_), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CUgraph graph = nullptr;
    EXPECT_EQ(cuStreamEndCapture(stream_, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    EXPECT_EQ(graph, nullptr);
  }

  static CUgraphExec Instantiate(CUgraph graph) {
    CUgraphExec executable = nullptr;
    CU(cuGraphInstantiate(&executable, graph, 0));
    return executable;
  }

  CUresult QueryFromAnotherThread(CUstreamCaptureMode mode) {
    CUresult result = CUDA_SUCCESS;
    std::thread([&] {
      CU(cuThreadExchangeStreamCaptureMode(&mode));
      result = cuEventQuery(outside_);
    }).join();
    return result;
  }

  CUdeviceptr page_ = UsablePages();
  CUstream stream_ = NewStream();
  CUstream other_ = NewStream();
  CUevent outside_ = RecordOn(other_);
};

TEST_F(Capture, UnsafeCallsInvalidateItEvenOnUnrelatedWork) {
  CUdeviceptr address = 0;
  const std::function<CUresult()> calls[] = {
      [&] { return cuEventQuery(outside_); },  [&] { return cuEventSynchronize(outside_); },
      [&] { return cuStreamQuery(other_); },   [&] { return cuStreamSynchronize(other_); },
      [&] { return cuMemAlloc(&address, 1); }, [&] { return cuMemFree(address); }};
  for (const auto& call : calls) {
    Begin();
    EXPECT_BREACH(51, kBarred, call());
    ExpectInvalidated();
  }
}

TEST_F(Capture, ModesDecideWhichThreadsAreBarred) {
  Begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
  CU(QueryFromAnotherThread(CU_STREAM_CAPTURE_MODE_RELAXED));
  CU(QueryFromAnotherThread(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  EXPECT_BREACH(51, kBarred, QueryFromAnotherThread(CU_STREAM_CAPTURE_MODE_GLOBAL));
  ExpectInvalidated();

  Begin(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  CU(QueryFromAnotherThread(CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_BREACH(51, kBarred, cuEventQuery(outside_));
  ExpectInvalidated();

  Begin(CU_STREAM_CAPTURE_MODE_RELAXED);
  CU(cuEventQuery(outside_));
  EXPECT_NE(End(), nullptr);
}

TEST_F(Capture, NoModeMayLookAtCapturedWork) {
  unsigned long long id = 0;
  const std::tuple<int, CUresult, std::function<CUresult()>> calls[] = {
      {53, kBarred, [&] { return cuStreamQuery(stream_); }},
      {53, kBarred, [&] { return cuStreamSynchronize(stream_); }},
      {53, kBarred, [&] { return cuCtxSynchronize(); }},
      {53, CUDA_ERROR_CAPTURED_EVENT, [&] { return cuEventQuery(RecordOn(stream_)); }},
      {54, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
       [&] { return cuStreamWaitEvent(stream_, outside_, 0); }},
      {56, kBarred, [&] { return cuStreamGetId(stream_, &id); }}};
  for (const auto& [rule, code, call] : calls) {
    Begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    EXPECT_BREACH(rule, code, call());
    ExpectInvalidated();
  }
}

TEST_F(Capture, TwoCapturesCannotMerge) {
  Begin();
  CU(cuStreamBeginCapture(other_, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_BREACH(54, CUDA_ERROR_STREAM_CAPTURE_MERGE,
                cuStreamWaitEvent(stream_, RecordOn(other_), 0));
  ExpectInvalidated();
}

TEST_F(Capture, AStreamDrawnInMustRejoin) {
  Begin();
  CU(cuStreamWaitEvent(other_, RecordOn(stream_), 0));
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CU(cuStreamIsCapturing(other_, &status));
  EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
  CU(KeepBusy(other_));
  CUgraph graph = nullptr;
  EXPECT_BREACH(54, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, cuStreamEndCapture(stream_, &graph));
  EXPECT_EQ(Count("graphs"), 0);
  CU(cuStreamQuery(other_));
}

TEST_F(Capture, ABlockingStreamShutsOutTheLegacyStream) {
  Begin();
  CU(KeepBusy(nullptr));
  End();
  stream_ = NewStream(CU_STREAM_DEFAULT);
  Begin();
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  EXPECT_EQ(cuStreamIsCapturing(nullptr, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  CU(KeepBusy(stream_));
  EXPECT_BREACH(55, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, cuEventRecord(outside_, nullptr));
  ExpectInvalidated();
}

TEST_F(Capture, AGraphReplaysFixedAddressesButNotVmmCalls) {
  Begin();
  const CUdeviceptr target = UsablePages();
  CU(cuMemsetD32Async(page_, 5, 1, stream_));
  CU(cuMemcpyDtoDAsync(target, page_, 4, stream_));
  CUgraphExec executable = Instantiate(End());
  EXPECT_NE(WordAt(target), 5U);
  CU(cuGraphLaunch(executable, nullptr));
  EXPECT_EQ(WordAt(target), 5U);
  EXPECT_EQ(Count("create"), 2);

  CU(cuMemUnmap(target, kPage));
  EXPECT_BREACH(32, CUDA_ERROR_ILLEGAL_ADDRESS, cuGraphLaunch(executable, nullptr));
}

TEST_F(Capture, AReplayLeavesBranchesUnordered) {
  for (const bool ordered : {true, false}) {
    Begin();
    CUevent fork = RecordOn(stream_);
    CU(Write(stream_, page_));
    CU(cuStreamWaitEvent(other_, ordered ? RecordOn(stream_) : fork, 0));
    CU(Write(other_, page_));
    CU(cuStreamWaitEvent(stream_, RecordOn(other_), 0));
    CUgraphExec executable = Instantiate(End());
    CU(cuGraphLaunch(executable, stream_));
    EXPECT_EQ(TakeBrokenRules(), ordered ? std::vector<int>() : std::vector<int>({22}));
    CU(Write(stream_, page_));
  }
}

TEST_F(Capture, AUserObjectOutlastsClonesExecutablesAndLaunches) {
  Begin();
  CU(Write(stream_, page_));
  CUgraph graph = End();
  int destroyed = 0;
  const auto destroy = [](void* count) { ++*static_cast<int*>(count); };
  CUuserObject object = nullptr;
  CU(cuUserObjectCreate(&object, &destroyed, destroy, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  CU(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  EXPECT_BREACH(57, kInvalid, cuUserObjectRelease(object, 1));

  CUgraph clone = nullptr;
  CU(cuGraphClone(&clone, graph));
  CU(cuGraphDestroy(graph));
  CUgraphExec executable = Instantiate(clone);
  CU(cuGraphDestroy(clone));
  CU(cuGraphLaunch(executable, other_));
  CU(cuGraphExecDestroy(executable));
  EXPECT_EQ(destroyed, 0);
  CU(unfrag_sim_advance(other_, UINT64_MAX));
  CU(cuStreamQuery(stream_));
  EXPECT_EQ(destroyed, 0) << "it comes late";
  for (int call = 0; call < 32; ++call) CU(cuStreamQuery(stream_));
  EXPECT_EQ(destroyed, 1);
  CU(cuMemUnmap(page_, kPage));
}

}  // namespace
}  // namespace unfrag::sim
