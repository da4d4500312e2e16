#ifndef UNFRAG_LIB_ALLOCATOR_ASSEMBLY_H_
#define UNFRAG_LIB_ALLOCATOR_ASSEMBLY_H_

#include <optional>

#include "absl/status/statusor.h"
#include "lib/allocator/engine.h"
#include "lib/allocator/request.h"
#include "lib/compaction/move.h"

namespace unfrag::internal {

// Builds a request's block from what its stream may use without waiting: free ranges, free chunks
// from elsewhere, and new chunks. Lives for one miss, with the slow lock held.
class Assembly {
 public:
  Assembly(Engine& engine, const Request& request, const Outlook& outlook)
      : engine_(engine), request_(request), outlook_(outlook) {}

  bool TakeFreeRange();
  // Takes the request's own address, if mappings that exist are enough for that.
  bool Revive();
  // Asks the driver how much could be held. Comes before the rest.
  absl::Status MeasureCapacity();
  // Grows while the footprint is within `remap_above`, then moves free chunks, then grows on up to
  // `limit` or the capacity. False if that is not enough.
  absl::StatusOr<bool> Assemble(Bytes remap_above, Bytes limit);

  Span* block() const { return block_; }
  Bytes capacity() const { return std::min(promised_, ceiling_); }
  Bytes room() const;
  // How little must be held for the chunks that the last Assemble lacked to fit.
  Bytes MostToKeep() const { return capacity().Beyond(missing_); }
  const absl::Status& address_error() const { return address_error_; }
  const absl::Status& driver_refusal() const { return driver_refusal_; }

 private:
  // Plans, and claims what the plan needs before any hit can take it.
  absl::StatusOr<std::optional<Move>> Prepare(Growth growth);
  Donors GatherDonors() ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine_.slow, engine_.hot);
  Move Claim(Plan plan) ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine_.slow, engine_.hot);
  void Commit(Move& move) ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine_.slow, engine_.hot);
  absl::StatusOr<std::optional<Plan>> PlanFixed(const Scene& scene, Growth growth) const;
  absl::Status Complete(Move& move);
  void NoteFills(const Move& move) ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine_.hot);
  absl::Status AddRegion();

  Engine& engine_;
  const Request& request_;
  const Outlook& outlook_;
  Span* block_ = nullptr;
  Bytes promised_;
  Bytes ceiling_{kUnlimited};  // Where the driver refused, whatever it had promised (rule 15).
  Bytes missing_;
  int refusals_ = 0;
  absl::Status address_error_;
  absl::Status driver_refusal_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_ASSEMBLY_H_
