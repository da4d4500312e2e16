#ifndef UNFRAG_LIB_CORE_ALLOCATOR_BACKING_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_BACKING_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/core/allocator/captures.h"
#include "lib/core/allocator/parts.h"
#include "lib/core/allocator/reclaimer.h"
#include "lib/core/chunks/chunk_store.h"
#include "lib/core/policy/footprint_policy.h"
#include "lib/core/telemetry/explain.h"

namespace unfrag::internal {

// Knows when other processes have let go of exported blocks.
class ExportWatcher {
 public:
  virtual ~ExportWatcher() = default;
  // A block for each export that has ended since the last call. Never waits.
  virtual std::vector<Address> TakeEnded() = 0;
  virtual bool empty() const = 0;
};

// The physical memory behind the heap: the chunks, the budget, and all that changes a mapping. For
// one thread at a time; hits go on meanwhile.
class Backing {
 public:
  explicit Backing(const Parts& parts);

  // Tries whether the device's virtual memory management works.
  absl::Status Probe() { return chunks_.Probe(); }
  // Gives everything back. False if that is not safe.
  bool Close();
  Captures& captures() { return captures_; }

  // --- Requests (serving.cc) ---

  // A cached place, a free range after all, or else a miss.
  absl::StatusOr<Taken> Serve(const Request& request);
  // Does all that can be done for a request.
  absl::StatusOr<Taken> ServeMiss(const Request& request, bool* waited = nullptr);
  // Counts and explains a failure. `detail` is what the driver said, if anything.
  absl::Status OutOfMemory(uint64_t bytes, StreamId stream = StreamId::kNone,
                           const absl::Status& detail = {}, Situation::Overflow overflow = {});
  // Grows until `bytes` are held.
  absl::Status Reserve(Bytes bytes);
  // Returns the slots of a new region of `size` at least.
  absl::StatusOr<Range> ReserveAddresses(ArenaRef arena, Bytes size);
  // Takes the chunks from under a sleeping pool, whose addresses `pending` may still touch.
  void Unback(PoolId pool, const Pending& pending);
  // Gives it chunks again, or fails and leaves it none.
  absl::Status Back(const PoolRules& pool);

  // --- Progress and maintenance (backing.cc) ---

  enum class Settling {
    kByRule,      // As Options::reuse allows.
    kEverything,  // Even where reuse across streams is off.
  };
  // Finds out what work has ended, and acts on that: settles free memory, ends exports, removes
  // dead pools and retires aliases. Never waits.
  absl::StatusOr<StreamProgress> Poll(StreamId viewer = StreamId::kNone,
                                      Settling settling = Settling::kByRule);
  // Waits for all fenced work first.
  absl::StatusOr<StreamProgress> WaitAndPoll(StreamId viewer);
  // Waits for all work on the device, known or not. Refused during a capture, which it would break.
  absl::Status WaitForDevice();
  // Destroys `object` once the host has waited for the whole device, which it does now if it may.
  void DestroyWhenIdle(std::shared_ptr<void> object);
  absl::Status EndCapture(Stream stream);

  // The most physical memory that could be held now.
  absl::StatusOr<Bytes> MeasureCapacity() const;
  // For a pool that needs `pool_bytes`, or for the default pool, if `needed` bytes are to be in
  // use.
  ChunkKind ChooseChunks(Bytes capacity, Bytes needed = {}, Bytes pool_bytes = {});
  // Asks the policy for its marks.
  FootprintPolicy::Marks Decide(uint64_t request_bytes = 0, Bytes blocked = {}) const;
  // Runs now and then after a free. It leaves any failure for the next miss to meet.
  void Maintain();
  // Gives back all it can beyond `keep`, waiting on the host if that frees more.
  absl::Status Trim(Bytes keep);
  absl::Status SetBudget(Bytes budget);

  // --- Sharing ---

  absl::Status AddPeer(int ordinal) { return chunks_.AddPeer(ordinal); }
  bool exportable() const { return chunks_.exportable(); }
  std::vector<Handle> HandlesUnder(Range slots) const;
  // The one watcher, which is made at its first use.
  template <typename Watcher>
  Watcher& exports() {
    if (exports_ == nullptr) exports_ = std::make_unique<Watcher>();
    return static_cast<Watcher&>(*exports_);
  }

  // --- Reports, as of the last poll ---

  absl::StatusOr<Usage> GetUsage() const { return UsageFor(StreamId::kNone); }
  absl::StatusOr<Situation> Describe() const { return DescribeFor(StreamId::kNone); }
  absl::StatusOr<Snapshot> TakeSnapshot() const;
  absl::Status Audit() const;

 private:
  // What `viewer` may use at once does not count as pending.
  absl::StatusOr<Usage> UsageFor(StreamId viewer) const;
  absl::StatusOr<Situation> DescribeFor(StreamId viewer) const;
  Bytes Capacity(const Driver::MemoryInfo& memory) const;
  void Settle(const std::vector<ListedArena>& arenas, const StreamProgress& progress,
              StreamId viewer, Settling settling);
  void RestoreOriginalMappings();
  absl::Status BoundAliases(const Progress& done);
  absl::Status Shrink();
  bool OverflowHasStopped();
  Situation::Overflow OverflowFor(const Request& request) const;
  void NoteOverflow(const Request& request, Address address);
  void NoteHostWait();
  // Returns whether `use` was true of any.
  bool ForEachCache(absl::FunctionRef<bool(PlacementCache&)> use);

  const Parts& parts_;
  ChunkStore chunks_;
  Reclaimer reclaimer_;
  Captures captures_;
  FootprintPolicy policy_;
  Bytes budget_;
  std::unique_ptr<ExportWatcher> exports_;
  std::vector<std::shared_ptr<void>> destroy_when_idle_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_BACKING_H_
