// Ways to look at an engine. They describe the books as they are, so catch up first.

#ifndef UNFRAG_LIB_ALLOCATOR_CENSUS_H_
#define UNFRAG_LIB_ALLOCATOR_CENSUS_H_

#include "absl/status/statusor.h"
#include "lib/allocator/engine.h"
#include "lib/telemetry/explain.h"

namespace unfrag::internal {

// What the physical memory is doing. The rest of it is stranded in part-used chunks.
struct Census {
  Bytes free() const { return pending + idle; }

  Bytes live;
  Bytes pinned;
  Bytes pending;
  Bytes idle;
  Bytes free_small;  // The parts of free() that are chunks of each ordinary kind.
  Bytes free_large;
  Bytes longest_free_run;  // In the default pool.
};

Stats ReadStats(const Engine& engine);
Census TakeCensus(Engine& engine) ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);
absl::StatusOr<Usage> MeasureUsage(Engine& engine) ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);
absl::StatusOr<Situation> DescribeSituation(Engine& engine)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);
absl::StatusOr<Snapshot> MakeSnapshot(Engine& engine) ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);
absl::Status AuditEngine(Engine& engine) ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine.slow);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_CENSUS_H_
