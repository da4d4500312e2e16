#include "tests/model/device.h"

#include <algorithm>

#include "unfrag/sim.h"

#define UNFRAG_DRIVER_CALL(call) UNFRAG_EXPECT(verdict_, (call) == CUDA_SUCCESS)

namespace unfrag::model {
namespace {

constexpr size_t kMostQueuedReads = 1 << 14;

CUmemLocation DeviceLocation(int ordinal) { return {CU_MEM_LOCATION_TYPE_DEVICE, ordinal}; }

}  // namespace

Device::Device(Verdict& verdict) : verdict_(verdict) {
  UNFRAG_DRIVER_CALL(cuInit(0));
  UNFRAG_DRIVER_CALL(cuDevicePrimaryCtxRetain(&context_, 0));
  UNFRAG_DRIVER_CALL(cuCtxSetCurrent(context_));
  const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                          .location = DeviceLocation(0)};
  UNFRAG_DRIVER_CALL(
      cuMemGetAllocationGranularity(&granularity_, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  UNFRAG_DRIVER_CALL(cuDeviceTotalMem(&total_bytes_, 0));
  UNFRAG_DRIVER_CALL(cuMemHostAlloc(reinterpret_cast<void**>(&bytes_read_), kMostQueuedReads, 0));
}

Device::~Device() {
  unfrag_sim_drain();
  cuMemFreeHost(bytes_read_);
  cuDevicePrimaryCtxRelease(0);
}

uint64_t Device::FreeBytes() {
  size_t free = 0;
  size_t total = 0;
  UNFRAG_DRIVER_CALL(cuMemGetInfo(&free, &total));
  return free;
}

bool Device::ContextIsCurrent() {
  CUcontext current = nullptr;
  return UNFRAG_DRIVER_CALL(cuCtxGetCurrent(&current)) && current == context_;
}

std::vector<Page> Device::PagesUnder(uint64_t address, uint64_t bytes) {
  std::vector<Page> pages;
  for (uint64_t next = address; next < address + bytes;) {
    CUdeviceptr base = 0;
    size_t size = 0;
    if (!UNFRAG_DRIVER_CALL(cuMemGetAddressRange(&base, &size, next))) break;
    pages.push_back({base, size, unfrag_sim_physical_address(base)});
    next = base + size;
  }
  return pages;
}

bool Device::PeerCanWrite(uint64_t address) {
  unsigned long long flags = 0;
  const CUmemLocation peer = DeviceLocation(1);
  return UNFRAG_DRIVER_CALL(cuMemGetAccess(&flags, &peer, address)) &&
         flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

CUstream Device::CreateStream(bool blocking) {
  CUstream stream = nullptr;
  UNFRAG_DRIVER_CALL(cuStreamCreate(&stream, blocking ? 0 : CU_STREAM_NON_BLOCKING));
  return stream;
}

void Device::DestroyStream(CUstream stream) { UNFRAG_DRIVER_CALL(cuStreamDestroy(stream)); }

OwnedEvent Device::Record(CUstream stream) {
  CUevent event = nullptr;
  UNFRAG_DRIVER_CALL(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  UNFRAG_DRIVER_CALL(cuEventRecord(event, stream));
  return {event, cuEventDestroy};
}

void Device::Wait(CUstream stream, const OwnedEvent& event) {
  if (event != nullptr) UNFRAG_DRIVER_CALL(cuStreamWaitEvent(stream, event.get(), 0));
}

void Device::Wait(CUstream stream, const std::vector<OwnedEvent>& events) {
  for (const OwnedEvent& event : events) Wait(stream, event);
}

void Device::Launch(CUstream stream, uint64_t address, uint64_t bytes, unsigned access) {
  UNFRAG_DRIVER_CALL(unfrag_sim_launch(stream, address, bytes, access));
}

void Device::WriteByte(CUstream stream, uint64_t address, uint8_t value) {
  UNFRAG_DRIVER_CALL(cuMemsetD8Async(address, value, 1, stream));
}

void Device::ExpectByte(CUstream stream, uint64_t address, uint8_t value) {
  if (bytes_expected_.size() == kMostQueuedReads) Drain();
  UNFRAG_DRIVER_CALL(cuMemcpyDtoHAsync(bytes_read_ + bytes_expected_.size(), address, 1, stream));
  bytes_expected_.push_back(value);
}

void Device::Drain() {
  unfrag_sim_drain();
  const bool bytes_intact = std::equal(bytes_expected_.begin(), bytes_expected_.end(), bytes_read_);
  UNFRAG_EXPECT(verdict_, bytes_intact);
  bytes_expected_.clear();
}

// The strictest mode: any unsafe call of the allocator's ruins the capture.
void Device::BeginCapture(CUstream stream) {
  UNFRAG_DRIVER_CALL(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

OwnedGraph Device::EndCapture(CUstream stream) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  if (!UNFRAG_DRIVER_CALL(cuStreamEndCapture(stream, &graph))) return nullptr;
  UNFRAG_DRIVER_CALL(cuGraphInstantiateWithFlags(&executable, graph, 0));
  UNFRAG_DRIVER_CALL(cuGraphDestroy(graph));
  return {executable, cuGraphExecDestroy};
}

void Device::Replay(const OwnedGraph& graph, CUstream stream) {
  UNFRAG_DRIVER_CALL(cuGraphLaunch(graph.get(), stream));
}

}  // namespace unfrag::model
