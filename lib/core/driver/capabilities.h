#ifndef UNFRAG_LIB_CORE_DRIVER_CAPABILITIES_H_
#define UNFRAG_LIB_CORE_DRIVER_CAPABILITIES_H_

#include "absl/status/statusor.h"
#include "lib/core/base/units.h"
#include "lib/core/driver/driver.h"

namespace unfrag::internal {

struct Granularities {
  Bytes minimum;
  Bytes recommended;
  Bytes host;  // Empty unless overflow is on.
};

// Steps that suit every kind of sharing which the device advertises (rule 1).
absl::StatusOr<Granularities> QueryGranularities(const Driver& driver);

// As much of `wanted` as survives a full trial of create, map and grant: what a device advertises,
// it may still refuse (rules 11, 58). Fails if even unshared memory does not work.
absl::StatusOr<Sharing> TrySharing(const Driver& driver, Sharing wanted, ChunkKind kind);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_DRIVER_CAPABILITIES_H_
