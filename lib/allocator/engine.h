#ifndef UNFRAG_LIB_ALLOCATOR_ENGINE_H_
#define UNFRAG_LIB_ALLOCATOR_ENGINE_H_

#include <atomic>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/allocator/books.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/fork_watch.h"
#include "lib/base/locks.h"
#include "lib/chunks/chunk_store.h"
#include "lib/driver/capabilities.h"
#include "lib/driver/driver.h"
#include "lib/streams/stream_tracker.h"
#include "unfrag/allocator.h"

namespace unfrag::internal {

// A capture that the host has announced.
struct Capture {
  Stream stream = nullptr;
  StreamId id = StreamId::kNone;
  Pool* pool = nullptr;
};

// An export. The importer holds the other end of the pipe, and so hangs up even if it dies.
struct Lease {
  FileDescriptor pipe;
  Address block;
};

// The parts of one allocator, and the two locks over them.
//
// `hot` is all that a hit takes, and is never held across a driver call. `slow` lets one thread at
// a time change what is mapped. Holes, and the set of pools and their pins, change only under both.
struct Engine {
  static absl::StatusOr<std::shared_ptr<Engine>> Create(const Options& options);
  // Gives everything back if that is safe, and otherwise leaves it to the end of the process.
  static void Close(std::shared_ptr<Engine> engine);

  Engine(const Options& options, std::unique_ptr<Driver> driver, Granularities granularity,
         Bytes device_bytes);

  absl::Status CheckUsable() const;
  // The most physical memory that the allocator could hold now.
  Bytes Capacity(const Driver::MemoryInfo& memory) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(slow);

  const ForkWatch process;
  const Options options;
  const std::unique_ptr<Driver> driver;
  const Granularities granularity;
  const Bytes device_bytes;
  const ChunkKind small_kind;
  const ChunkKind large_kind;
  const std::shared_ptr<Policy> policy;
  std::atomic<bool> closed = false;
  StreamTracker streams;
  ChunkCounters chunk_counters;

  Mutex slow;
  ChunkStore chunks ABSL_GUARDED_BY(slow);
  Bytes budget ABSL_GUARDED_BY(slow);
  // Whether a stream has had to wait because nothing more could be held, since the last trim.
  bool crowded ABSL_GUARDED_BY(slow) = false;
  // Bytes of moves that took driver calls: since the last trim, and as of the last homecoming.
  Bytes churn ABSL_GUARDED_BY(slow);
  Bytes churn_at_homecoming ABSL_GUARDED_BY(slow);
  std::vector<Capture> captures ABSL_GUARDED_BY(slow);
  std::vector<Lease> leases ABSL_GUARDED_BY(slow);
  // Things to destroy once the host has waited for the whole device.
  std::vector<std::shared_ptr<void>> after_device_wait ABSL_GUARDED_BY(slow);

  mutable SpinLock hot ABSL_ACQUIRED_AFTER(slow);
  Books books ABSL_GUARDED_BY(hot);
};

// For what it would be unsafe to destroy.
void KeepForever(std::shared_ptr<void> object);

// How the parts of the API that are not methods of Allocator reach its engine.
struct Access {
  static const std::shared_ptr<Engine>& EngineOf(Allocator& allocator) { return allocator.engine_; }
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_ENGINE_H_
