// Host chunks. Nothing here reads them from the CPU, or copies across a join with a device chunk.
#include <algorithm>
#include <chrono>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/tool/doctor/kernels.h"
#include "lib/tool/doctor/probe.h"
#include "unfrag/options.h"

namespace unfrag::tool {
namespace {

constexpr uint32_t kHostMark = 0x4057C0DE;

// Missing from the oldest supported headers.
constexpr auto kHostNuma = static_cast<CUmemLocationType>(3);
constexpr int kNearestNode = 134;
constexpr int kHostNumaSupported = 141;

CUmemAllocationProp OnHost(const Rig& rig) {
  return {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
          .location = {kHostNuma, std::max(0, rig.Attribute(kNearestNode))}};
}

// A size that suits both kinds of chunk.
size_t HostPage(Rig& rig) {
  const CUmemAllocationProp properties = OnHost(rig);
  size_t page = 0;
  UNFRAG_REQUIRE(rig, cuMemGetAllocationGranularity, &page, &properties,
                 CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  return std::max(page, rig.page());
}

CUdeviceptr MapHost(Rig& rig, size_t bytes) {
  return rig.MapAlone(rig.Create(bytes, OnHost(rig)), bytes);
}

// A device chunk and then a host chunk, not yet accessible.
CUdeviceptr MapBothKinds(Rig& rig, size_t each) {
  const CUdeviceptr address = rig.Reserve(2 * each, each);
  rig.Map(address, each, rig.Create(each));
  rig.Map(address + each, each, rig.Create(each, OnHost(rig)));
  return address;
}

Finding HostCycle(Rig& rig) {
  const size_t page = HostPage(rig);
  const CUdeviceptr address = MapHost(rig, page);
  rig.Fill(address, page, kHostMark, nullptr);
  return Finding::Whether(rig.Holds(address, page, kHostMark, nullptr),
                          absl::StrCat("node ", OnHost(rig).location.id, ", ", FormatSize(page)));
}

Finding NoNode(Rig& rig) {
  CUmemAllocationProp properties = OnHost(rig);
  properties.location.id = -1;
  Rig::Handle handle = 0;
  const CUresult result = UNFRAG_ATTEMPT(rig, cuMemCreate, &handle, HostPage(rig), &properties, 0);
  if (result == CUDA_SUCCESS) rig.Adopt(handle);
  return Finding::Refused(rig, result);
}

Finding Advertised(Rig& rig) { return Finding::Whether(rig.Attribute(kHostNumaSupported) != 0); }

Finding SparesTheDevice(Rig& rig) {
  const size_t bytes = std::max(size_t{128} << 20, HostPage(rig));
  const size_t before = rig.FreeBytes();
  const auto start = std::chrono::steady_clock::now();
  MapHost(rig, bytes);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  const size_t taken = before - std::min(before, rig.FreeBytes());
  return Finding::Whether(taken < bytes / 2,
                          absl::StrFormat("%s took %.1f ms, and %s of it", FormatSize(bytes),
                                          time.count(), FormatSize(taken)));
}

Finding GrantBothKinds(Rig& rig) {
  const size_t page = HostPage(rig);
  return Finding::Refused(rig, rig.TryGrant(MapBothKinds(rig, page), 2 * page));
}

Finding OpenDeviceToHost(Rig& rig) {
  const CUmemAccessDesc grant = {OnHost(rig).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return Finding::Refused(
      rig, UNFRAG_ATTEMPT(rig, cuMemSetAccess, rig.MapPages(1), rig.page(), &grant, 1));
}

template <CUpointer_attribute kAttribute, int kExpected>
Finding DescribedAs(Rig& rig) {
  int value = -1;
  UNFRAG_REQUIRE(rig, cuPointerGetAttribute, &value, kAttribute, MapHost(rig, HostPage(rig)));
  return Finding::Whether(value == kExpected, value == kExpected ? "" : absl::StrCat(value));
}

Finding Copies(Rig& rig) {
  const size_t page = HostPage(rig);
  const CUdeviceptr first = MapHost(rig, page);
  const CUdeviceptr on_device = rig.MapAlone(rig.Create(page), page);
  const CUdeviceptr second = MapHost(rig, page);
  const std::vector<uint32_t> words(page / sizeof(kHostMark), kHostMark);
  CUstream stream = rig.NewStream();
  UNFRAG_REQUIRE(rig, cuMemcpyHtoDAsync, first, words.data(), page, stream);
  UNFRAG_REQUIRE(rig, cuMemcpyDtoDAsync, on_device, first, page, stream);
  UNFRAG_REQUIRE(rig, cuMemcpyDtoDAsync, second, on_device, page, stream);
  return Finding::Whether(rig.Holds(second, page, kHostMark, stream));
}

Finding CopyReturnsEarly(Rig& rig) {
  const size_t page = HostPage(rig);
  const CUdeviceptr from = MapHost(rig, page);
  const CUdeviceptr to = MapHost(rig, page);
  CUstream stream = rig.NewStream();
  Spinner spinner(rig, stream);
  if (const absl::Status started = spinner.Start(); !started.ok()) {
    return Finding::Untested(started);
  }
  UNFRAG_REQUIRE(rig, cuMemcpyAsync, to, from, page, stream);
  return Finding::Whether(spinner.IsRunning());
}

Finding GraphReplays(Rig& rig) {
  const size_t page = HostPage(rig);
  const CUdeviceptr address = MapHost(rig, page);
  CUstream stream = rig.NewStream();
  CUgraph graph = rig.Capture(stream, [&] { rig.Fill(address, page, kHostMark, stream); });
  if (graph == nullptr) return Finding::Whether(false, "the capture failed");
  rig.AtEnd([&rig, graph] { UNFRAG_ATTEMPT(rig, cuGraphDestroy, graph); });
  CUgraphExec executable = nullptr;
  if (UNFRAG_REQUIRE(rig, cuGraphInstantiateWithFlags, &executable, graph, 0)) {
    rig.AtEnd([&rig, executable] { UNFRAG_ATTEMPT(rig, cuGraphExecDestroy, executable); });
  }
  rig.Fill(address, page, 0, stream);
  UNFRAG_REQUIRE(rig, cuGraphLaunch, executable, stream);
  return Finding::Whether(rig.Holds(address, page, kHostMark, stream));
}

// Has `adders` threads add one to each word of the parts, which lie side by side.
Finding CountsUp(Rig& rig, CUdeviceptr address, size_t parts, size_t each, uint32_t adders) {
  const PtxKernel increment(rig, "increment");
  if (!increment.status().ok()) return Finding::Untested(increment.status());
  const uint32_t words = parts * each / sizeof(kHostMark);
  for (size_t i = 0; i < parts; ++i) rig.Fill(address + i * each, each, kHostMark, nullptr);
  increment.Launch(words * adders, address, words, nullptr);
  bool right = true;
  for (size_t i = 0; i < parts; ++i) {
    right &= rig.Holds(address + i * each, each, kHostMark + adders, nullptr);
  }
  return Finding::Whether(right);
}

Finding KernelsReach(Rig& rig) {
  const size_t page = HostPage(rig);
  return CountsUp(rig, MapHost(rig, page), 1, page, 1);
}

Finding KernelCrossesJoin(Rig& rig) {
  const size_t page = HostPage(rig);
  const CUdeviceptr address = MapBothKinds(rig, page);
  rig.Grant(address, page);
  rig.Grant(address + page, page);
  return CountsUp(rig, address, 2, page, 1);
}

Finding Atomics(Rig& rig) {
  constexpr size_t kOneBlocksWords = PtxKernel::kBlockThreads * sizeof(kHostMark);
  return CountsUp(rig, MapHost(rig, HostPage(rig)), 1, kOneBlocksWords, 1024);
}

}  // namespace

// Those most likely to end the process, or its use of the GPU, come last.
std::span<const Probe> HostChunkProbes() {
  using enum Probe::Role;
  static constexpr Probe kProbes[] = {
      {69, kFeature, "create, map and access work", HostCycle},
      {67, kFeature, "the driver advertises them", Advertised},
      {71, kAssumed, "they do not take the device's memory", SparesTheDevice},
      {77, kAssumed, "their memory type is HOST",
       DescribedAs<CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_MEMORYTYPE_HOST>},
      {78, kAssumed, "their device is 0", DescribedAs<CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 0>},
      {79, kFeature, "copies to, from and through them work", Copies},
      {81, kAssumed, "a copy between two does not block", CopyReturnsEarly},
      {84, kFeature, "a graph over them replays", GraphReplays},
      {68, kFeature, "kernels read and write them", KernelsReach},
      {82, kFeature, "one GPU's atomics on them lose nothing", Atomics},
      {74, kFeature, "a kernel runs across a join with a device chunk", KernelCrossesJoin},
      {75, kAssumed, "one grant over both kinds is refused", GrantBothKinds,
       /*simulator_is_stricter=*/true},
      {76, kAssumed, "opening a device chunk to the host is refused", OpenDeviceToHost},
      {66, kAssumed, "node -1 is refused", NoNode},
  };
  return kProbes;
}

}  // namespace unfrag::tool
