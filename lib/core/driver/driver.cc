#include "lib/core/driver/driver.h"

#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "lib/core/base/host_limits.h"
#include "lib/core/base/status.h"

// Calls a driver function in `context`, or in the device's own. Calls that only concern one stream
// or queue work on it are the frequent ones, and no capture mode bars them.
#define UNFRAG_ASK(gate, context, tolerated, function, ...) \
  Ask(#function, Gate::gate, context, tolerated, [&] { return api_.function(__VA_ARGS__); })
#define UNFRAG_CALL_IN(context, function, ...) \
  UNFRAG_ASK(kCaptureMode, context, CUDA_SUCCESS, function, __VA_ARGS__).status()
#define UNFRAG_CALL(function, ...) UNFRAG_CALL_IN(context_, function, __VA_ARGS__)
#define UNFRAG_CALL_ON(stream, function, ...) \
  UNFRAG_ASK(kNone, (stream).context, CUDA_SUCCESS, function, __VA_ARGS__).status()

namespace unfrag::internal {
namespace {

// By number, since the CUDA 12.0 headers lack these names.
constexpr int kVmmAttribute = 102;
constexpr int kFileDescriptorAttribute = 103;
constexpr int kRdmaAttribute = 110;
constexpr int kFabricAttribute = 128;
constexpr int kFabricHandleType = 0x8;
constexpr int kHostNodeAttribute = 134;
constexpr int kHostNumaLocation = 3;
constexpr auto kLossyQuery = static_cast<CUresult>(402);

CUmemGenericAllocationHandle Raw(Handle handle) {
  return static_cast<CUmemGenericAllocationHandle>(handle);
}

// For calls that put the caller's state back: there is nobody to report a failure to.
template <typename Call>
void Insist(Call call) {
  constexpr int kTries = 8;
  for (int i = 0; i < kTries && call() != CUDA_SUCCESS; ++i) {
  }
}

}  // namespace

template <typename Call>
absl::StatusOr<bool> Driver::Ask(const char* name, Gate gate, CUcontext context, CUresult tolerated,
                                 Call call) const {
  CUcontext current = nullptr;
  if (const CUresult result = api_.cuCtxGetCurrent(&current); result != CUDA_SUCCESS) {
    return api_.Error("cuCtxGetCurrent", result);
  }
  const bool switched = context != nullptr && current != context;
  if (const CUresult result = switched ? api_.cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
      result != CUDA_SUCCESS) {
    return api_.Error("cuCtxPushCurrent", result);
  }
  const absl::Cleanup restore_context = [&] {
    if (switched) Insist([&] { return api_.cuCtxPopCurrent_v2(&current); });
  };
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  const auto exchange_mode = [&] {
    return gate == Gate::kCaptureMode ? api_.cuThreadExchangeStreamCaptureMode(&mode)
                                      : CUDA_SUCCESS;
  };
  if (const CUresult result = exchange_mode(); result != CUDA_SUCCESS) {
    return api_.Error("cuThreadExchangeStreamCaptureMode", result);
  }
  const CUresult result = call();
  Insist(exchange_mode);
  if (result == CUDA_SUCCESS || result == tolerated) return result == CUDA_SUCCESS;
  return api_.Error(name, result);
}

absl::StatusOr<std::unique_ptr<Driver>> Driver::Open(const std::string& path, int ordinal) {
  UNFRAG_ASSIGN(const Api api, Api::Load(path));
  if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS) {
    return absl::UnavailableError(
        absl::StrCat("CUDA cannot start: ", api.Error("cuInit", result).message()));
  }
  std::unique_ptr<Driver> driver(new Driver(api, ordinal));
  UNFRAG_TRY(driver->Start());
  return driver;
}

absl::Status Driver::Start() {
  UNFRAG_ASSIGN(device_, FindDevice(ordinal_, absl::StatusCode::kUnavailable));
  int has_vmm = 0;
  UNFRAG_TRY(UNFRAG_CALL(cuDeviceGetAttribute, &has_vmm,
                         static_cast<CUdevice_attribute>(kVmmAttribute), device_));
  if (has_vmm == 0) {
    return absl::UnimplementedError(absl::StrFormat(
        "CUDA device %d does not support virtual memory management (VMM)", ordinal_));
  }
  CUcontext context = nullptr;
  UNFRAG_TRY(UNFRAG_CALL(cuDevicePrimaryCtxRetain, &context, device_));
  context_ = context;
  host_node_ = std::max(Attribute(kHostNodeAttribute), 0);
  if (!SimulatedHostBytes()) host_node_ = NearestNodeWithMemory(host_node_);
  return absl::OkStatus();
}

Driver::~Driver() {
  if (context_ != nullptr) Insist([&] { return api_.cuDevicePrimaryCtxRelease_v2(device_); });
}

// An older driver answers a newer attribute with an error, which counts as zero.
int Driver::Attribute(int attribute) const {
  int value = 0;
  const auto which = static_cast<CUdevice_attribute>(attribute);
  return UNFRAG_CALL(cuDeviceGetAttribute, &value, which, device_).ok() ? value : 0;
}

Sharing Driver::AdvertisedSharing() const {
  return {.processes = Attribute(kFileDescriptorAttribute) != 0,
          .fabric = Attribute(kFabricAttribute) != 0,
          .rdma = Attribute(kRdmaAttribute) != 0};
}

absl::StatusOr<CUdevice> Driver::FindDevice(int ordinal, absl::StatusCode if_absent) const {
  int devices = 0;
  UNFRAG_TRY(UNFRAG_CALL(cuDeviceGetCount, &devices));
  if (ordinal < 0 || ordinal >= devices)
    return absl::Status(if_absent, absl::StrFormat("there is no CUDA device %d: the driver has %d",
                                                   ordinal, devices));
  CUdevice device = 0;
  UNFRAG_TRY(UNFRAG_CALL(cuDeviceGet, &device, ordinal));
  return device;
}

CUmemAllocationProp Driver::PropertiesOf(int ordinal, Location location, Sharing sharing) const {
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED};
  if (location == Location::kHost) {
    properties.location = {static_cast<CUmemLocationType>(kHostNumaLocation), host_node_};
    return properties;
  }
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  properties.requestedHandleTypes = static_cast<CUmemAllocationHandleType>(
      (sharing.processes ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0) |
      (sharing.fabric ? kFabricHandleType : 0));
  properties.allocFlags.gpuDirectRDMACapable = sharing.rdma ? 1 : 0;
  return properties;
}

absl::StatusOr<Bytes> Driver::Granularity(int ordinal, Location location, Sharing sharing,
                                          CUmemAllocationGranularity_flags which) const {
  const CUmemAllocationProp properties = PropertiesOf(ordinal, location, sharing);
  size_t granularity = 0;
  UNFRAG_TRY(UNFRAG_CALL(cuMemGetAllocationGranularity, &granularity, &properties, which));
  return Bytes(granularity);
}

absl::Status Driver::CheckPeer(int ordinal) const {
  UNFRAG_ASSIGN(const CUdevice peer, FindDevice(ordinal, absl::StatusCode::kInvalidArgument));
  int capable = 0;
  UNFRAG_TRY(UNFRAG_CALL(cuDeviceCanAccessPeer, &capable, peer, device_));
  if (capable != 0) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrFormat("device %d has no peer access to device %d", ordinal, ordinal_));
}

absl::StatusOr<Driver::MemoryInfo> Driver::GetMemoryInfo() const {
  size_t free = 0;
  size_t total = 0;
  UNFRAG_TRY(UNFRAG_CALL(cuMemGetInfo_v2, &free, &total));
  return MemoryInfo{Bytes(free), Bytes(total)};
}

// Freeing a page waits just as synchronising does, but spares a capture that nobody announced.
absl::Status Driver::WaitForDevice() const {
  CUdeviceptr page = 0;
  UNFRAG_ASSIGN(const bool had_room, UNFRAG_ASK(kCaptureMode, context_, CUDA_ERROR_OUT_OF_MEMORY,
                                                cuMemAlloc_v2, &page, MiB(2).count()));
  if (!had_room) return UNFRAG_CALL(cuCtxSynchronize);
  constexpr int kTries = 16;  // Any call may wait, so this meets more faults than other clean-up.
  return Retry([&] { return UNFRAG_CALL(cuMemFree_v2, page); }, kTries);
}

std::optional<Bytes> Driver::SimulatedHostBytes() const {
  if (api_.unfrag_sim_counter == nullptr) return std::nullopt;
  return Bytes(api_.unfrag_sim_counter("host_capacity"));
}

absl::StatusOr<Range> Driver::Reserve(Bytes size, Bytes alignment) const {
  CUdeviceptr base = 0;
  UNFRAG_TRY(UNFRAG_CALL(cuMemAddressReserve, &base, size.count(), alignment.count(), 0, 0));
  return Range::At(Address(base), size);
}

absl::Status Driver::Unreserve(Range reservation) const {
  return UNFRAG_CALL(cuMemAddressFree, reservation.begin.value(), reservation.size().count());
}

absl::StatusOr<Handle> Driver::Create(ChunkKind kind, Sharing sharing) const {
  const CUmemAllocationProp properties = PropertiesOf(ordinal_, kind.location, sharing);
  CUmemGenericAllocationHandle handle = 0;
  UNFRAG_TRY(UNFRAG_CALL(cuMemCreate, &handle, kind.size.count(), &properties, 0));
  return Handle{handle};
}

absl::Status Driver::Release(Handle handle) const { return UNFRAG_CALL(cuMemRelease, Raw(handle)); }

absl::Status Driver::Map(Range range, Handle handle) const {
  return UNFRAG_CALL(cuMemMap, range.begin.value(), range.size().count(), 0, Raw(handle), 0);
}

absl::Status Driver::Unmap(Range range) const {
  return UNFRAG_CALL(cuMemUnmap, range.begin.value(), range.size().count());
}

absl::Status Driver::GrantAccess(Range range, absl::Span<const int> ordinals) const {
  std::vector<CUmemAccessDesc> grants;
  for (const int ordinal : ordinals)
    grants.push_back({{CU_MEM_LOCATION_TYPE_DEVICE, ordinal}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  // WSL2 now and then answers "not ready" (rule 58).
  constexpr int kRetries = 4;
  for (int retries = kRetries;; --retries) {
    UNFRAG_ASSIGN(
        const bool granted,
        UNFRAG_ASK(kCaptureMode, context_, retries > 0 ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS,
                   cuMemSetAccess, range.begin.value(), range.size().count(), grants.data(),
                   grants.size()));
    if (granted) return absl::OkStatus();
  }
}

absl::StatusOr<FileDescriptor> Driver::Export(Address mapped) const {
  CUmemGenericAllocationHandle handle = 0;
  UNFRAG_TRY(UNFRAG_CALL(cuMemRetainAllocationHandle, &handle, mapped.pointer()));
  const absl::Cleanup release = [&] {
    Retry([&] { return Release(Handle{handle}); }).IgnoreError();
  };
  CUmemAllocationProp properties = {};
  UNFRAG_TRY(UNFRAG_CALL(cuMemGetAllocationPropertiesFromHandle, &properties, handle));
  if ((properties.requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) == 0)
    return absl::UnimplementedError("this device cannot share memory with other processes");
  int fd = -1;
  UNFRAG_TRY(UNFRAG_CALL(cuMemExportToShareableHandle, &fd, handle,
                         CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
  return FileDescriptor(fd);
}

absl::StatusOr<Handle> Driver::Import(const FileDescriptor& exported) const {
  CUmemGenericAllocationHandle handle = 0;
  void* by_value = reinterpret_cast<void*>(static_cast<intptr_t>(exported.get()));  // Rule 39.
  UNFRAG_TRY(UNFRAG_CALL(cuMemImportFromShareableHandle, &handle, by_value,
                         CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
  return Handle{handle};
}

absl::Status Driver::ZeroNow(Range range) const {
  CUstream stream = nullptr;
  UNFRAG_TRY(UNFRAG_CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  absl::Status status =
      UNFRAG_CALL(cuMemsetD8Async, range.begin.value(), 0, range.size().count(), stream);
  if (status.ok()) status = Retry([&] { return Synchronize(Local(stream)); });
  Retry([&] { return UNFRAG_CALL(cuStreamDestroy_v2, stream); }).IgnoreError();
  return status;
}

absl::Status Driver::CopyToHost(void* host, Range source) const {
  return UNFRAG_CALL(cuMemcpyDtoH_v2, host, source.begin.value(), source.size().count());
}

absl::Status Driver::CopyToDevice(Range target, const void* host) const {
  return UNFRAG_CALL(cuMemcpyHtoD_v2, target.begin.value(), host, target.size().count());
}

absl::StatusOr<CaptureInfo> Driver::GetCapture(StreamRef stream) const {
  using CaptureState = CaptureInfo::State;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  UNFRAG_ASSIGN(const bool usable,
                UNFRAG_ASK(kNone, stream.context, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                           cuStreamIsCapturing, stream.handle, &status));
  if (!usable) return CaptureInfo{CaptureState::kBlocked};
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return CaptureInfo{};
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  if (status == CU_STREAM_CAPTURE_STATUS_ACTIVE) {
    UNFRAG_TRY(api_.cuStreamGetCaptureInfo_v3 != nullptr
                   ? UNFRAG_CALL_IN(stream.context, cuStreamGetCaptureInfo_v3, stream.handle,
                                    &status, &id, &graph, nullptr, nullptr, nullptr)
                   : UNFRAG_CALL_IN(stream.context, cuStreamGetCaptureInfo_v2, stream.handle,
                                    &status, &id, &graph, nullptr, nullptr));
  }
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return CaptureInfo{};
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CaptureInfo{CaptureState::kInvalidated};
  return CaptureInfo{CaptureState::kActive, id, graph};
}

absl::StatusOr<std::optional<Driver::Nodes>> Driver::CaptureDependencies(StreamRef stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUgraphNode* nodes = nullptr;
  size_t count = 0;
  const auto call = [&] {
    return api_.cuStreamGetCaptureInfo_v3 != nullptr
               ? api_.cuStreamGetCaptureInfo_v3(stream.handle, &status, nullptr, nullptr, &nodes,
                                                nullptr, &count)
               : api_.cuStreamGetCaptureInfo_v2(stream.handle, &status, nullptr, nullptr, &nodes,
                                                &count);
  };
  UNFRAG_ASSIGN(const bool plain,
                Ask("cuStreamGetCaptureInfo", Gate::kNone, stream.context, kLossyQuery, call));
  if (!plain || status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return std::nullopt;
  return Nodes(nodes, nodes + count);
}

absl::StatusOr<std::optional<Driver::Nodes>> Driver::Dependencies(CUgraphNode node) const {
  size_t count = 0;
  const auto list = [&](CUgraphNode* nodes) {
    return Ask("cuGraphNodeGetDependencies", Gate::kNone, context_, kLossyQuery, [&] {
      return api_.node_dependencies_v2 != nullptr
                 ? api_.node_dependencies_v2(node, nodes, nullptr, &count)
                 : api_.node_dependencies_v1(node, nodes, &count);
    });
  };
  UNFRAG_ASSIGN(bool plain, list(nullptr));
  Nodes nodes(count);
  if (plain && count > 0) {
    UNFRAG_ASSIGN(plain, list(nodes.data()));
  }
  if (!plain) return std::nullopt;
  return nodes;
}

absl::StatusOr<StreamRef> Driver::Locate(CUstream stream) const {
  StreamRef located = Local(stream);
  if (located.handle == CU_STREAM_LEGACY || located.handle == CU_STREAM_PER_THREAD) return located;
  UNFRAG_TRY(UNFRAG_CALL(cuStreamGetCtx, stream, &located.context));
  return located;
}

absl::StatusOr<uint64_t> Driver::UniqueId(StreamRef stream) const {
  unsigned long long id = 0;
  UNFRAG_TRY(UNFRAG_CALL_ON(stream, cuStreamGetId, stream.handle, &id));
  return id;
}

absl::StatusOr<bool> Driver::IsIdle(StreamRef stream) const {
  return UNFRAG_ASK(kCaptureMode, stream.context, CUDA_ERROR_NOT_READY, cuStreamQuery,
                    stream.handle);
}

absl::Status Driver::Synchronize(StreamRef stream) const {
  return UNFRAG_CALL_IN(stream.context, cuStreamSynchronize, stream.handle);
}

absl::Status Driver::WaitOnDevice(StreamRef stream, CUevent event) const {
  return UNFRAG_CALL_ON(stream, cuStreamWaitEvent, stream.handle, event, 0);
}

absl::StatusOr<CUevent> Driver::CreateEvent(CUcontext context) const {
  CUevent event = nullptr;
  UNFRAG_TRY(UNFRAG_CALL_IN(context, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
  return event;
}

absl::Status Driver::DestroyEvent(CUevent event) const {
  return UNFRAG_CALL(cuEventDestroy_v2, event);
}

absl::Status Driver::Record(CUevent event, StreamRef stream) const {
  return UNFRAG_CALL_ON(stream, cuEventRecord, event, stream.handle);
}

absl::Status Driver::RecordOnDevice(CUevent event) const {
  return UNFRAG_CALL(cuCtxRecordEvent, context_, event);
}

absl::StatusOr<bool> Driver::IsComplete(CUevent event) const {
  return UNFRAG_ASK(kCaptureMode, context_, CUDA_ERROR_NOT_READY, cuEventQuery, event);
}

absl::Status Driver::WaitOnHost(CUevent event) const {
  return UNFRAG_CALL(cuEventSynchronize, event);
}

absl::Status Driver::TieToGraph(CUgraph graph, std::shared_ptr<void> token) const {
  auto held = std::make_unique<std::shared_ptr<void>>(std::move(token));
  const CUhostFn drop = [](void* token) { delete static_cast<std::shared_ptr<void>*>(token); };
  CUuserObject object = nullptr;
  UNFRAG_TRY(UNFRAG_CALL(cuUserObjectCreate, &object, held.get(), drop, 1,
                         CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  static_cast<void>(held.release());  // NOLINT(bugprone-unused-return-value): `drop` owns it.
  absl::Status tied =
      UNFRAG_CALL(cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (!tied.ok()) Insist([&] { return api_.cuUserObjectRelease(object, 1); });
  return tied;
}

}  // namespace unfrag::internal

#undef UNFRAG_CALL
#undef UNFRAG_CALL_IN
#undef UNFRAG_CALL_ON
#undef UNFRAG_ASK
