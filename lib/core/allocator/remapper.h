#ifndef UNFRAG_LIB_CORE_ALLOCATOR_REMAPPER_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_REMAPPER_H_

#include <array>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/core/allocator/parts.h"
#include "lib/core/allocator/reclaimer.h"
#include "lib/core/compaction/transaction.h"
#include "lib/core/policy/tuning.h"

namespace unfrag::internal {

// Builds a request's block from what its stream may use without waiting: free chunks from
// elsewhere, and new chunks. Lives for one miss.
class Remapper {
 public:
  Remapper(const Parts& parts, ChunkStore& chunks, const Request& request,
           const StreamProgress& progress)
      : parts_(parts), chunks_(chunks), request_(request), progress_(progress) {}

  // As action::Map says, within the capacity. False if that is not enough.
  absl::StatusOr<bool> Map(action::Map map);

  // Takes `address`, if mappings that exist are enough for that.
  absl::StatusOr<bool> Revive(Address address);

  // Before a poll, nothing could be given back to make room.
  void ForgetRefusals();
  void SetCapacity(Bytes capacity) { promised_ = capacity; }
  Bytes capacity() const { return std::min(promised_, ceilings_[side()]); }
  Taken block() const { return block_; }
  // The new chunks that the last Map needed.
  Bytes missing() const { return missing_; }
  Bytes churn() const { return churn_; }
  const absl::Status& address_error() const { return address_error_; }
  const absl::Status& driver_refusal() const { return driver_refusal_; }

 private:
  // A plan whose addresses and donors no hit can take any more.
  struct Claimed {
    Plan plan;
    Span* first = nullptr;
  };

  struct Search {
    Growth growth;

    std::optional<Address> cached;  // A plan for that address, which only revives.

    size_t most_spans = kSpansPerPlan;
    bool cut_short = false;  // Set if there were more.
  };

  absl::StatusOr<std::optional<Claimed>> Prepare(Search search);
  absl::StatusOr<std::optional<Plan>> MakePlan(Search& search);
  Donors GatherDonors(Search& search) const;
  std::vector<Vacancy> CopyAroundHoles(Search& search) const;
  absl::StatusOr<std::vector<Vacancy>> CopyUnder(Range block) const;

  absl::Status Complete(const Claimed& claimed, Transaction& transaction, bool chosen);
  void NoteFills(const Plan& plan) const;
  absl::Status AddRegion();
  StreamId taker() const;
  size_t side() const { return static_cast<size_t>(request_.arena.kind.location); }
  bool MakeRoomForPageTables();

  const Parts& parts_;
  ChunkStore& chunks_;
  const Request& request_;
  const StreamProgress& progress_;
  Taken block_;
  Bytes promised_;
  // By location: where the driver refused, whatever it had promised (rule 15).
  std::array<Bytes, 2> ceilings_ = {Bytes(kUnlimited), Bytes(kUnlimited)};
  Bytes freed_for_page_tables_;
  Bytes missing_;
  Bytes churn_;
  bool aliases_retired_ = false;
  int refusals_ = 0;
  absl::Status address_error_;
  absl::Status driver_refusal_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_REMAPPER_H_
