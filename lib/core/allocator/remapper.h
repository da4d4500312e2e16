#ifndef UNFRAG_LIB_CORE_ALLOCATOR_REMAPPER_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_REMAPPER_H_

#include <array>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/core/allocator/parts.h"
#include "lib/core/allocator/reclaimer.h"
#include "lib/core/compaction/plan.h"
#include "lib/core/policy/tuning.h"

namespace unfrag::internal {

// Builds a request's block from what its stream may use without waiting: free chunks from
// elsewhere, and new chunks. Lives for one miss.
class Remapper {
 public:
  Remapper(Parts& parts, ChunkStore& chunks, FootprintPolicy& policy, const Request& request,
           const StreamProgress& progress)
      : parts_(parts), chunks_(chunks), policy_(policy), request_(request), progress_(progress) {}

  // As MissSteps::Map says. False if that is not enough.
  absl::StatusOr<bool> Map(Bytes remap_above, Bytes limit);

  // How much can be held in the request's location, as far as the driver has refused.
  Bytes ceiling() const { return ceilings_[static_cast<size_t>(request_.arena.kind.location)]; }
  Taken block() const { return block_; }
  // The new chunks that the last Map needed.
  Bytes missing() const { return missing_; }
  const absl::Status& address_error() const { return address_error_; }
  const absl::Status& driver_refusal() const { return driver_refusal_; }

 private:
  struct Search {
    Growth growth;
    size_t most_spans = kSpansPerPlan;
    bool cut_short = false;  // Set if there were more.
  };

  // A plan whose addresses and donors no hit can take any more.
  absl::StatusOr<std::optional<Plan>> PlanAndClaim(Search search);
  absl::StatusOr<std::optional<Plan>> MakePlan(Search& search);
  Donors GatherDonors(Search& search) const;
  std::vector<Vacancy> CopyAroundHoles(Search& search) const;
  absl::StatusOr<std::vector<Vacancy>> CopyUnder(Range block) const;

  absl::Status CreateChunks(Plan& plan);
  absl::Status MapChunks(const Plan& plan);
  void Commit(const Plan& plan);
  void NoteFills(const Plan& plan) const;
  absl::Status AddRegion();
  StreamId taker() const;
  void StopGrowing(Location location) {
    ceilings_[static_cast<size_t>(location)] = chunks_.held(location);
  }
  bool MakeRoomForPageTables();

  Parts& parts_;
  ChunkStore& chunks_;
  FootprintPolicy& policy_;
  const Request& request_;
  const StreamProgress& progress_;
  Taken block_;
  // By location: where the driver refused, whatever it had promised (rule 15).
  std::array<Bytes, 2> ceilings_ = {Bytes(kUnlimited), Bytes(kUnlimited)};
  Bytes freed_for_page_tables_;
  Bytes missing_;
  bool aliases_retired_ = false;
  absl::Status address_error_;
  absl::Status driver_refusal_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_REMAPPER_H_
