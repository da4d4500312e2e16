#ifndef UNFRAG_ALLOCATOR_H_
#define UNFRAG_ALLOCATOR_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "unfrag/options.h"
#include "unfrag/telemetry.h"
#include "unfrag/types.h"

namespace unfrag {

namespace internal {
class Core;
}  // namespace internal

struct AllocateOptions {
  // A power of two up to 1 GiB. Every block is aligned to 512 bytes at least.
  size_t alignment = 512;
  PoolId pool = PoolId::kDefault;
  // A label for summaries and snapshots. Copied.
  const char* tag = nullptr;
  // Fail rather than overflow into host memory.
  bool no_overflow = false;
  // Take host memory, within the cap of Options::overflow_bytes, even if the device has room.
  bool on_host = false;
};

// A request that the device has no room for.
struct Shortage {
  uint64_t bytes = 0;  // About how much must be freed. Only whole chunks help.
  uint64_t request_bytes = 0;
  Stream stream = nullptr;
  bool may_overflow = false;  // Otherwise the request fails, unless an evictor helps.
};

// Frees blocks that can be spared, and says whether it freed any. It runs on the thread that made
// the request, on several at once, and with no lock held, so it may call the allocator.
using Evictor = std::function<bool(const Shortage&)>;
enum class EvictorId : uint64_t {};

// Why a pool's addresses and pages must stay, free or not.
enum class Pin {
  kAddresses,     // The host keeps addresses of free blocks. The pool may still sleep.
  kRegistration,  // Its pages are registered with NCCL, a network card or another process.
};

// While one of these lives, no allocator of the process overflows into host memory, on any thread:
// a request that does not fit on its device fails. For searches of a batch size.
class NoOverflowScope {
 public:
  NoOverflowScope();
  ~NoOverflowScope();
  NoOverflowScope(const NoOverflowScope&) = delete;
  NoOverflowScope& operator=(const NoOverflowScope&) = delete;
};

// A stream-ordered allocator for one device. Every method is thread-safe, needs no current context
// and leaves the caller's as it was. After any error, live blocks are intact and the next call
// works. Error codes:
//
//   kResourceExhausted   out of memory or of address space; the message explains
//   kInvalidArgument     a bad size, alignment, pointer, pool or option
//   kFailedPrecondition  not now: during a capture, in a sleeping pool, in a forked child
//   kUnavailable         no usable driver or device, or the driver has shut down
//   kUnimplemented       the device lacks virtual memory management or another needed feature
//   kInternal            a driver call failed; the message names it
class Allocator {
 public:
  // Loads and starts the driver. Takes no device memory yet.
  static absl::StatusOr<std::unique_ptr<Allocator>> Create(const Options& options = {});

  // Waits for this device and gives everything back, live blocks included. Other devices must have
  // finished with the live ones.
  ~Allocator();
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;

  // --- Blocks ---

  // Returns memory that work queued on `stream` from now on may use. Zero bytes give null.
  absl::StatusOr<void*> Allocate(size_t bytes, Stream stream = nullptr,
                                 const AllocateOptions& options = {});
  // Frees after the work queued so far on the block's own stream. Null is ignored.
  absl::Status Free(void* block);
  // Frees in the order of `stream`, which the caller has ordered after the block's own stream.
  absl::Status Free(void* block, Stream stream);
  // Declares that `stream` uses the block too, until it is freed.
  absl::Status RecordUse(void* block, Stream stream);

  // For hosts with no stream to name. The block is ready for any stream at once.
  absl::StatusOr<void*> AllocateSync(size_t bytes, const AllocateOptions& options = {});
  // Like cudaFree, waits for the whole device: any capture under way must have been announced.
  absl::Status FreeSync(void* block);

  // --- Streams ---

  // Promises to detach `stream` before destroying it and to announce its captures. In return, warm
  // calls on it make no driver call. Attaching twice is harmless. A stream that is not attached
  // costs an event for each free, and must outlive its blocks unless their frees name another.
  absl::Status AttachStream(Stream stream);
  // The stream's blocks stay live. Work queued on it after this needs RecordUse.
  absl::Status DetachStream(Stream stream);
  // For frameworks, whose programs may use any block on streams that they never name. Memory then
  // leaves its stream only once all work on the device has passed its free. Call it first.
  void ExpectUnseenWork();
  // For a stream that may be destroyed or begin a capture with no notice. Its handle is only a
  // name: no call is made on it, but for RecordUse. From now on, all memory stays with its stream
  // until a trim, or until the device is full. There is no need to detach it.
  absl::Status AttachForeignStream(Stream stream);

  // --- Pools and graphs ---

  // A pool has its own addresses, and shares chunks and the budget with the other pools.
  absl::StatusOr<PoolId> CreatePool(const std::string& name = "");
  // Ends allocation from the pool and drops its declared pins. Its memory returns once its blocks
  // are freed and its graphs are destroyed.
  absl::Status ReleasePool(PoolId pool);
  // Pins nest. The default pool cannot be pinned.
  absl::Status PinPool(PoolId pool, Pin reason);
  absl::Status UnpinPool(PoolId pool, Pin reason);
  // Makes a free range of a pinned pool live again, to restore a checkpoint.
  absl::Status AllocateAt(void* address, size_t bytes, Stream stream, PoolId pool);

  // Announces a capture: call before cudaStreamBeginCapture on the attached `stream`. Allocations
  // on streams in that capture come from `pool`, unless they name another, and pin it for as long
  // as the graph or an executable made from it lives. Threads must take turns within one
  // capture, as an allocation may read its graph.
  absl::Status BeginCapture(Stream stream, PoolId pool);
  // Call after cudaStreamEndCapture, whether it succeeded or not.
  absl::Status EndCapture(Stream stream);

  // --- Footprint ---

  // Grows until at least `bytes` of physical memory are held.
  absl::Status Reserve(uint64_t bytes);
  // Gives free chunks back until at most `keep_bytes` are held. If there are any, it first waits
  // for the whole device, like cudaFree. During a capture it gives nothing back.
  absl::Status Trim(uint64_t keep_bytes = 0);
  // A budget below what is held trims; live blocks stay.
  absl::Status SetBudget(uint64_t bytes);
  // Before a request overflows or fails, the evictors are asked, oldest first, and the request is
  // tried again for as long as one frees memory. They are not asked during a capture, for a request
  // beyond the whole device or budget, or for one that an evictor makes. With overflow on, a job
  // that has run short before asks them once before it waits on the host.
  absl::StatusOr<EvictorId> AddEvictor(Evictor evictor);
  // A call that another thread has begun may still be running when this returns.
  absl::Status RemoveEvictor(EvictorId id);
  // Lets `peer_device` read and write all present and future blocks.
  absl::Status EnablePeerAccess(int peer_device);

  // --- Telemetry ---

  int device() const;
  Stats GetStats() const;
  void ResetPeaks();
  absl::StatusOr<Usage> GetUsage();
  // The largest size that Allocate would grant now from the default pool, on the device.
  absl::StatusOr<uint64_t> LargestAllocation();
  // The live block that starts at `block`.
  absl::StatusOr<Block> FindBlock(const void* block) const;
  std::vector<Block> LargestBlocks(size_t count) const;
  absl::StatusOr<Snapshot> TakeSnapshot();
  // Usage, counters and the largest blocks, for people.
  absl::StatusOr<std::string> Summary();
  // Keeps the latest `events` events; zero turns the history off.
  void SetHistoryLimit(uint64_t events);
  // The kept events whose sequence is at least `from_sequence`, oldest first.
  std::vector<Event> History(uint64_t from_sequence = 0) const;
  // Notes in the history and the trace that the program has just waited for the device.
  void MarkStep();
  // Recounts everything from scratch. Slow; for tests and bug reports.
  absl::Status Audit();

 private:
  friend class internal::Core;
  explicit Allocator(std::shared_ptr<internal::Core> core);

  std::shared_ptr<internal::Core> core_;
};

}  // namespace unfrag

#endif  // UNFRAG_ALLOCATOR_H_
