#ifndef UNFRAG_LIB_CORE_ALLOCATOR_CORE_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_CORE_H_

#include <atomic>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "lib/core/allocator/backing.h"
#include "lib/core/allocator/parts.h"
#include "lib/core/base/fork_watch.h"
#include "lib/core/streams/stream_tracker.h"
#include "unfrag/allocator.h"

namespace unfrag::internal {

// One allocator: it owns the parts, and takes a block through its life. A hit needs only the heap.
// All else goes through the backing, whose mutex comes before the heap's lock.
class Core {
 public:
  static absl::StatusOr<std::shared_ptr<Core>> Create(Options options);
  // Gives everything back if that is safe, and otherwise leaves it to the end of the process.
  static void Close(std::shared_ptr<Core> core);
  static const std::shared_ptr<Core>& Of(Allocator& allocator) { return allocator.core_; }

  Core(Options options, std::unique_ptr<Driver> driver, Granularities granularity,
       Bytes device_bytes)
      : driver_(std::move(driver)),
        parts_{std::move(options), *driver_, granularity, device_bytes} {}

  // A forked child must touch no lock: its holder may be gone.
  bool forked() const { return process_.forked(); }
  absl::Status CheckUsable() const;
  Parts& parts() { return parts_; }
  Heap& heap() { return parts_.heap; }
  Synchronized<Backing>::Locked backing() { return backing_.Lock(); }

  absl::StatusOr<StreamHold> Hold(Stream stream);
  // For a stream that must get fences, even if it is foreign.
  absl::StatusOr<StreamHold> HoldUser(Stream stream);

  // Runs `attempt` until it no longer asks for an eviction. It is given Request::eviction.
  template <typename Attempt>
  auto Evicting(Attempt attempt) {
    for (Eviction eviction; parts_.evictors.available(); eviction = {.done_before = true}) {
      auto result = attempt(&eviction);
      if (!eviction.wanted) return result;
      if (!Evict(*eviction.wanted)) break;
    }
    return attempt(nullptr);
  }

  // With no stream, the block is ready for any.
  [[gnu::noinline]] absl::StatusOr<void*> Allocate(size_t bytes, std::optional<Stream> stream,
                                                   const AllocateOptions& options);
  // Makes a block of a span that the backing has served.
  void* Admit(Taken taken, uint64_t bytes, StreamHold& owner, const char* tag, uint8_t flags = 0);

  // In the order of `stream`, or else of the block's own.
  [[gnu::noinline]] absl::Status Free(Address address, std::optional<Stream> stream);
  // After waiting for the device.
  absl::Status FreeSync(Address address);
  // What memory of `block` must wait for if it is given up now, in the order of `successor` or else
  // of the block's own stream. Fences the raw streams among those.
  absl::StatusOr<Pending> Stamp(const SpanRecord& block, const StreamHold* successor = nullptr);
  // Ends a stamped block's life, or if the stamp failed, leaves it live. Not with the backing held.
  absl::Status EndFree(Address address, const absl::StatusOr<Pending>& pending);
  // Never waits for another thread's miss.
  [[gnu::noinline]] void Maintain(MaintenanceDue due);

 private:
  absl::StatusOr<void*> AllocateInTurn(size_t bytes, std::optional<Stream> stream, Shape shape,
                                       StreamHold& owner, const AllocateOptions& options,
                                       Eviction* eviction);
  bool Evict(const Shortage& shortage);
  absl::StatusOr<Pending> StampAfterDeviceWait(const SpanRecord& block);

  const ForkWatch process_;
  const std::unique_ptr<Driver> driver_;
  std::atomic<bool> closed_ = false;
  Parts parts_;
  Synchronized<Backing> backing_{parts_};
};

// For what it would be unsafe to destroy.
void KeepForever(std::shared_ptr<void> object);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_CORE_H_
