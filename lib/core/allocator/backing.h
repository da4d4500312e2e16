#ifndef UNFRAG_LIB_CORE_ALLOCATOR_BACKING_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_BACKING_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/core/allocator/captures.h"
#include "lib/core/allocator/parts.h"
#include "lib/core/allocator/reclaimer.h"
#include "lib/core/allocator/settler.h"
#include "lib/core/chunks/chunk_store.h"
#include "lib/core/policy/footprint_policy.h"
#include "lib/core/telemetry/explain.h"

namespace unfrag::internal {

// The physical memory behind the heap: the chunks, the budget, and all that changes a mapping. For
// one thread at a time; hits go on meanwhile.
class Backing {
 public:
  explicit Backing(Parts& parts);

  // Tries whether the device's virtual memory management works.
  absl::Status Probe() { return chunks_.Probe(); }
  // Gives everything back. False if that is not safe.
  bool Close();
  Captures& captures() { return captures_; }

  // --- Requests (serving.cc) ---

  // Does all that can be done for a request.
  absl::StatusOr<Taken> ServeMiss(const Request& request);
  // Follows a request, which may have left the reserve short.
  void AfterRequest(StreamId requester) { RestoreReserve(requester).IgnoreError(); }
  // Counts and explains a failure. `detail` is what the driver said, if anything.
  absl::Status OutOfMemory(uint64_t bytes, StreamId stream = StreamId::kNone,
                           const absl::Status& detail = {}, Situation::Overflow overflow = {});
  void NoteEviction() { policy_.NoteShortage(); }
  // Grows until `bytes` are held.
  absl::Status Reserve(Bytes bytes);
  // Returns the slots of a new region of `size` at least.
  absl::StatusOr<Range> ReserveAddresses(ArenaRef arena, Bytes size);
  // Takes the chunks from under a sleeping pool, whose addresses `pending` may still touch.
  void Unback(const PoolRules& pool, const Pending& pending);
  // Gives it chunks again. After a failure it may have some.
  absl::Status Back(const PoolRules& pool);

  // --- Progress and maintenance (backing.cc) ---

  Settler& settler() { return settler_; }
  // As the Settler's, and it also ends the imports that waited for that.
  absl::Status WaitForDevice();
  // Destroys `object` once the host has waited for the whole device, which it does now if it may.
  void DestroyWhenIdle(std::shared_ptr<void> object);
  absl::Status EndCapture(Stream stream);

  // Runs now and then after a free. It leaves any failure for the next miss to meet.
  void Maintain();
  // Gives back all it can beyond `keep`, after waiting for the device.
  absl::Status Trim(Bytes keep);
  absl::Status SetBudget(Bytes budget);

  // --- Sharing ---

  absl::Status AddPeer(int ordinal) { return chunks_.AddPeer(ordinal); }

  // --- Reports, as of the last poll (reports.cc) ---

  // What `viewer` may use at once does not count as pending.
  absl::StatusOr<Usage> UsageFor(StreamId viewer) const;
  absl::StatusOr<Situation> SituationFor(StreamId viewer) const;
  absl::StatusOr<Snapshot> TakeSnapshot() const;
  // Whether the heap and the table of chunks are each sound, and agree.
  absl::Status Audit() const;

 private:
  absl::StatusOr<Capacity> MeasureCapacity() const;
  bool HasFreeChunks(Location location) const;
  absl::Status GiveBack(Bytes keep);

  absl::Status Shrink();
  absl::Status RestoreReserve(StreamId requester = StreamId::kNone);
  bool HostChunksAreUnused();
  Situation::Overflow OverflowFor(const Request& request) const;
  void NoteHostBlock(const Request& request, Address address);

  Parts& parts_;
  ChunkStore chunks_;
  Reclaimer reclaimer_;
  Captures captures_;
  Settler settler_;
  FootprintPolicy policy_;
  bool watching_reserve_ = false;
  std::vector<std::shared_ptr<void>> destroy_when_idle_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_BACKING_H_
