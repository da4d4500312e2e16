#ifndef UNFRAG_LIB_CORE_DRIVER_DRIVER_H_
#define UNFRAG_LIB_CORE_DRIVER_DRIVER_H_

#include <cuda.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "lib/core/base/chunk_kind.h"
#include "lib/core/base/file_descriptor.h"
#include "lib/core/base/units.h"
#include "lib/core/driver/api.h"

namespace unfrag::internal {

// What a physical handle can be shared with. Fixed when it is created (rule 10).
struct Sharing {
  bool processes = false;
  bool fabric = false;
  bool rdma = false;
};

// A stream, with the context that its events must belong to (rule 46).
struct StreamRef {
  CUstream handle = nullptr;
  CUcontext context = nullptr;
};

struct CaptureInfo {
  enum class State {
    kNone,
    kActive,
    kInvalidated,
    kBlocked,  // The legacy stream, while a blocking stream captures (rule 55).
  };
  State state = State::kNone;
  uint64_t id = 0;  // These two only while active.
  CUgraph graph = nullptr;
};

// The library's only way to CUDA, for one device. Each call runs in the right context and, where
// that matters, in relaxed capture mode (rules 43, 50), and restores both. Thread-safe.
class Driver {
 public:
  using Nodes = std::vector<CUgraphNode>;
  struct MemoryInfo {
    Bytes free;
    Bytes total;
  };

  static absl::StatusOr<std::unique_ptr<Driver>> Open(const std::string& path, int ordinal);
  ~Driver();
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  // --- The device ---
  int ordinal() const { return ordinal_; }
  Sharing AdvertisedSharing() const;
  absl::StatusOr<Bytes> Granularity(
      int ordinal, Location location, Sharing sharing = {},
      CUmemAllocationGranularity_flags which = CU_MEM_ALLOC_GRANULARITY_MINIMUM) const;
  absl::Status CheckPeer(int ordinal) const;
  absl::StatusOr<MemoryInfo> GetMemoryInfo() const;
  // Waits for all work on the device, as cudaFree does.
  absl::Status WaitForDevice() const;
  // The NUMA node for host chunks (rule 66).
  int HostNode() const { return host_node_; }
  // The size of a simulated driver's host.
  std::optional<Bytes> SimulatedHostBytes() const;

  // --- Virtual memory ---
  absl::StatusOr<Range> Reserve(Bytes size, Bytes alignment) const;
  absl::Status Unreserve(Range reservation) const;
  absl::StatusOr<Handle> Create(ChunkKind kind, Sharing sharing) const;
  absl::Status Release(Handle handle) const;
  absl::Status Map(Range range, Handle handle) const;
  absl::Status Unmap(Range range) const;
  absl::Status GrantAccess(Range range, absl::Span<const int> ordinals) const;
  // The handle that is mapped there.
  absl::StatusOr<FileDescriptor> Export(Address mapped) const;
  absl::StatusOr<Handle> Import(const FileDescriptor& exported) const;

  // --- Contents ---
  // On a stream of its own, so that it waits for nothing else.
  absl::Status ZeroNow(Range range) const;
  absl::Status CopyToHost(void* host, Range source) const;
  // May return before the bytes have arrived.
  absl::Status CopyToDevice(Range target, const void* host) const;

  // --- Streams and events ---
  // `stream` in the device's primary context, with null spelt out as the legacy stream.
  StreamRef Local(CUstream stream) const {
    return {stream == nullptr ? CU_STREAM_LEGACY : stream, context_};
  }
  absl::StatusOr<CaptureInfo> GetCapture(StreamRef stream) const;
  // The nodes that a capturing stream's next one will follow, and those that a node follows. Both
  // give nothing if an edge may let its node start early (rule 57).
  absl::StatusOr<std::optional<Nodes>> CaptureDependencies(StreamRef stream) const;
  absl::StatusOr<std::optional<Nodes>> Dependencies(CUgraphNode node) const;
  // These four must not be called on a capturing stream (rules 53, 56).
  absl::StatusOr<StreamRef> Locate(CUstream stream) const;
  absl::StatusOr<uint64_t> UniqueId(StreamRef stream) const;
  absl::StatusOr<bool> IsIdle(StreamRef stream) const;
  absl::Status Synchronize(StreamRef stream) const;
  absl::Status WaitOnDevice(StreamRef stream, CUevent event) const;
  absl::StatusOr<CUevent> CreateEvent(CUcontext context) const;
  absl::Status DestroyEvent(CUevent event) const;
  absl::Status Record(CUevent event, StreamRef stream) const;
  // The event completes after all that any stream has been given. It ends any capture (rule 53).
  bool CanRecordOnDevice() const { return api_.cuCtxRecordEvent != nullptr; }
  absl::Status RecordOnDevice(CUevent event) const;
  absl::StatusOr<bool> IsComplete(CUevent event) const;
  absl::Status WaitOnHost(CUevent event) const;

  // Holds `token` until the graph, its copies and their launches are all gone (rule 57).
  absl::Status TieToGraph(CUgraph graph, std::shared_ptr<void> token) const;

 private:
  Driver(const Api& api, int ordinal) : api_(api), ordinal_(ordinal) {}

  absl::Status Start();
  absl::StatusOr<CUdevice> FindDevice(int ordinal, absl::StatusCode if_absent) const;
  int Attribute(int attribute) const;
  CUmemAllocationProp PropertiesOf(int ordinal, Location location, Sharing sharing) const;
  // Whether a call could be barred by another thread's capture (rules 50 to 52).
  enum class Gate { kNone, kCaptureMode };
  // Runs `call`. If it gives `tolerated`, the answer is false instead of an error.
  template <typename Call>
  absl::StatusOr<bool> Ask(const char* name, Gate gate, CUcontext context, CUresult tolerated,
                           Call call) const;

  const Api api_;
  const int ordinal_;
  CUdevice device_ = 0;
  int host_node_ = 0;
  CUcontext context_ = nullptr;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_DRIVER_DRIVER_H_
