#include <chrono>
#include <memory>
#include <thread>

#include "absl/strings/str_cat.h"
#include "lib/tool/doctor/probe.h"

namespace unfrag::tool {
namespace {

constexpr uint32_t kLateWord = 0x1A7E1A7E;

// Queues a long stretch of work and then a write, and returns where that goes.
CUdeviceptr WriteLate(Rig& rig, CUstream stream) {
  const CUdeviceptr address = rig.MapPages(1);
  rig.Fill(address, rig.page(), 0, stream);
  rig.KeepBusy(stream);
  rig.Fill(address, rig.page(), kLateWord, stream);
  return address;
}

unsigned long long StreamId(Rig& rig, CUstream stream) {
  unsigned long long id = 0;
  UNFRAG_REQUIRE(rig, cuStreamGetId, stream, &id);
  return id;
}

// Captures a memset and whatever during(stream) does. Returns null if that spoils the capture.
template <typename During>
CUgraph CaptureAround(Rig& rig, During during) {
  const CUdeviceptr address = rig.MapPages(1);
  CUstream stream = rig.NewStream();
  return rig.Capture(stream, [&] {
    rig.Fill(address, rig.page(), 0, stream);
    during(stream);
  });
}

template <typename During>
bool CaptureSurvives(Rig& rig, During during) {
  CUgraph graph = CaptureAround(rig, during);
  if (graph != nullptr) UNFRAG_CUDA(rig.gpu(), cuGraphDestroy)(graph);
  return graph != nullptr;
}

Finding WaitUsesSnapshot(Rig& rig) {
  CUstream writer = rig.NewStream();
  CUstream reader = rig.NewStream();
  CUstream idle = rig.NewStream();
  const CUdeviceptr address = WriteLate(rig, writer);
  CUevent event = rig.Record(writer);
  UNFRAG_REQUIRE(rig, cuStreamWaitEvent, reader, event, 0);
  UNFRAG_REQUIRE(rig, cuEventRecord, event, idle);
  return Finding::Whether(rig.Holds(address, rig.page(), kLateWord, reader));
}

Finding UnrecordedEvent(Rig& rig) {
  UNFRAG_REQUIRE(rig, cuEventQuery, rig.NewEvent());
  return {};
}

Finding EventOutlivesStream(Rig& rig) {
  CUstream doomed = nullptr;
  if (!UNFRAG_REQUIRE(rig, cuStreamCreate, &doomed, CU_STREAM_NON_BLOCKING)) return {};
  const CUdeviceptr address = WriteLate(rig, doomed);
  CUevent event = rig.Record(doomed);
  rig.Require(UNFRAG_CUDA(rig.gpu(), cuStreamDestroy)(doomed), "cuStreamDestroy");
  UNFRAG_REQUIRE(rig, cuEventSynchronize, event);
  return Finding::Whether(rig.Holds(address, rig.page(), kLateWord, rig.NewStream()));
}

Finding StreamIdsDiffer(Rig& rig) {
  CUstream first = nullptr;
  if (!UNFRAG_REQUIRE(rig, cuStreamCreate, &first, CU_STREAM_NON_BLOCKING)) return {};
  const unsigned long long first_id = StreamId(rig, first);
  rig.Require(UNFRAG_CUDA(rig.gpu(), cuStreamDestroy)(first), "cuStreamDestroy");
  CUstream second = rig.NewStream();
  return Finding::Whether(StreamId(rig, second) != first_id,
                          second == first ? "its handle came back" : "");
}

Finding LegacyWaits(Rig& rig) {
  const CUdeviceptr address = WriteLate(rig, rig.NewStream(CU_STREAM_DEFAULT));
  return Finding::Whether(rig.Holds(address, rig.page(), kLateWord, CU_STREAM_LEGACY));
}

Finding PerThreadIdsDiffer(Rig& rig) {
  const unsigned long long here = StreamId(rig, CU_STREAM_PER_THREAD);
  unsigned long long there = here;
  std::thread([&] {
    if (rig.gpu().MakeCurrent().ok()) there = StreamId(rig, CU_STREAM_PER_THREAD);
  }).join();
  return Finding::Whether(here != there);
}

Finding RelaxedCallsAreSafe(Rig& rig) {
  CUstream other = rig.NewStream();
  CUevent event = rig.Record(other);
  rig.Await(other);
  return Finding::Whether(CaptureSurvives(rig, [&](CUstream) {
    const auto exchange = UNFRAG_CUDA(rig.gpu(), cuThreadExchangeStreamCaptureMode);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!rig.Require(exchange(&mode), "cuThreadExchangeStreamCaptureMode")) return;
    UNFRAG_REQUIRE(rig, cuEventQuery, event);
    UNFRAG_REQUIRE(rig, cuStreamQuery, other);
    UNFRAG_REQUIRE(rig, cuStreamSynchronize, other);
    rig.Record(other);
    rig.FreeBytes();
    const Rig::Handle handle = rig.Create(rig.page());
    rig.Unmap(rig.MapAlone(handle, rig.page()), rig.page());
    rig.Release(handle);
    exchange(&mode);
  }));
}

Finding QuerySpoilsCapture(Rig& rig) {
  CUevent event = rig.Record(rig.NewStream());
  return Finding::Whether(
      !CaptureSurvives(rig, [&](CUstream) { UNFRAG_ATTEMPT(rig, cuEventQuery, event); }));
}

Finding VmmInCapture(Rig& rig) {
  return Finding::Whether(CaptureSurvives(rig, [&](CUstream) { rig.MapPages(1); }));
}

// By the newest version that the driver has, as the allocator does (rule 62).
CUresult GetCaptureInfo(const Rig& rig, CUstream stream, CUstreamCaptureStatus* status,
                        cuuint64_t* id, CUgraph* graph) {
  using V2 = CUresult (*)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, void*, void*);
  using V3 =
      CUresult (*)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, void*, void*, void*);
  constexpr const char* kV3 = "cuStreamGetCaptureInfo_v3";
  if (rig.gpu().Symbol(kV3) != nullptr) {
    return rig.Attempt<V3>(kV3, stream, status, id, graph, nullptr, nullptr, nullptr);
  }
  return rig.Attempt<V2>("cuStreamGetCaptureInfo_v2", stream, status, id, graph, nullptr, nullptr);
}

Finding CaptureInfo(Rig& rig) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t ids[2] = {};
  CUgraph graph = nullptr;
  bool survived = true;
  for (cuuint64_t& id : ids) {
    survived &= CaptureSurvives(rig, [&](CUstream stream) {
      rig.Require(GetCaptureInfo(rig, stream, &status, &id, &graph), "cuStreamGetCaptureInfo");
    });
  }
  return Finding::Whether(survived && status == CU_STREAM_CAPTURE_STATUS_ACTIVE &&
                          graph != nullptr && ids[0] != ids[1]);
}

Finding IdOfCapturingStream(Rig& rig) {
  CUresult result = CUDA_SUCCESS;
  unsigned long long id = 0;
  CaptureSurvives(
      rig, [&](CUstream stream) { result = UNFRAG_ATTEMPT(rig, cuStreamGetId, stream, &id); });
  return Finding::Refused(rig, result);
}

bool IsLetGo(const std::weak_ptr<int>& token, std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!token.expired() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return token.expired();
}

// Gives the graph the only reference to a user object. The result expires with that object.
std::weak_ptr<int> AttachToken(Rig& rig, CUgraph graph) {
  auto* const token = new std::shared_ptr<int>(std::make_shared<int>());
  std::weak_ptr<int> watcher = *token;
  const CUhostFn destroy = [](void* owner) { delete static_cast<std::shared_ptr<int>*>(owner); };
  CUuserObject object = nullptr;
  if (UNFRAG_REQUIRE(rig, cuUserObjectCreate, &object, token, destroy, 1,
                     CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)) {
    UNFRAG_REQUIRE(rig, cuGraphRetainUserObject, graph, object, 1, 0);
    UNFRAG_CUDA(rig.gpu(), cuUserObjectRelease)(object, 1);
  } else {
    destroy(token);
  }
  return watcher;
}

Finding UserObjectLifetime(Rig& rig) {
  CUstream stream = rig.NewStream();
  CUgraph graph = CaptureAround(rig, [](CUstream) {});
  if (graph == nullptr) return Finding::Whether(false, "the capture failed");
  const std::weak_ptr<int> token = AttachToken(rig, graph);
  CUgraphExec executable = nullptr;
  const bool made = UNFRAG_REQUIRE(rig, cuGraphInstantiateWithFlags, &executable, graph, 0);
  UNFRAG_CUDA(rig.gpu(), cuGraphDestroy)(graph);
  if (!made) return {};
  const bool kept_by_executable = !IsLetGo(token, std::chrono::milliseconds(20));

  rig.KeepBusy(stream);
  CUevent earlier_work = rig.Record(stream);
  UNFRAG_REQUIRE(rig, cuGraphLaunch, executable, stream);
  UNFRAG_CUDA(rig.gpu(), cuGraphExecDestroy)(executable);
  // The token is read first, so that work that ends in between cannot look like a breach.
  const bool ended_early =
      token.expired() && UNFRAG_ATTEMPT(rig, cuEventQuery, earlier_work) == CUDA_ERROR_NOT_READY;
  rig.Await(stream);
  if (!kept_by_executable || ended_early) return Finding::Whether(false, "it ended early");
  const bool ended = IsLetGo(token, std::chrono::seconds(1));
  return Finding::Whether(true, ended ? "" : "but had not ended a second later");
}

Finding DriverVersion(Rig& rig) {
  int version = 0;
  UNFRAG_REQUIRE(rig, cuDriverGetVersion, &version);
  return Finding::Whether(version >= 12000, absl::StrCat(version / 1000, ".", version % 1000 / 10));
}

}  // namespace

std::span<const Probe> StreamProbes() {
  using enum Probe::Role;
  static constexpr Probe kProbes[] = {
      {46, kNeeded, "a stream wait outlasts a later record", WaitUsesSnapshot},
      {47, kNeeded, "an event outlives its busy stream", EventOutlivesStream},
      {47, kAssumed, "an unrecorded event is complete", UnrecordedEvent},
      {48, kNeeded, "a new stream has a new id", StreamIdsDiffer},
      {49, kNeeded, "each thread's default stream has its own id", PerThreadIdsDiffer},
      {49, kAssumed, "the legacy stream waits for blocking ones", LegacyWaits},
      {50, kNeeded, "calls in relaxed mode spare a capture", RelaxedCallsAreSafe},
      {51, kAssumed, "any event query spoils a global capture", QuerySpoilsCapture},
      {52, kAssumed, "mapping spares a global capture", VmmInCapture},
      {55, kNeeded, "a capture has its own id and a graph", CaptureInfo},
      {56, kAssumed, "a capturing stream's id is refused", IdOfCapturingStream},
      {57, kNeeded, "a user object outlasts its graph's launches", UserObjectLifetime},
      {62, kNeeded, "the driver is for CUDA 12.0 or newer", DriverVersion},
  };
  return kProbes;
}

}  // namespace unfrag::tool
