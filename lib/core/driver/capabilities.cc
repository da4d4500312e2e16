#include "lib/core/driver/capabilities.h"

#include <vector>

#include "absl/cleanup/cleanup.h"
#include "lib/core/base/status.h"

namespace unfrag::internal {
namespace {

// `wanted`, then less and less of it.
std::vector<Sharing> FallbacksOf(Sharing wanted) {
  std::vector<Sharing> fallbacks;
  const auto add = [&](bool processes, bool fabric) {
    if (wanted.rdma) fallbacks.push_back({processes, fabric, /*rdma=*/true});
    fallbacks.push_back({processes, fabric, /*rdma=*/false});
  };
  if (wanted.fabric) add(wanted.processes, /*fabric=*/true);
  if (wanted.processes) add(/*processes=*/true, /*fabric=*/false);
  add(/*processes=*/false, /*fabric=*/false);
  return fallbacks;
}

absl::Status RunTrial(const Driver& driver, Location location, Sharing sharing, Range range) {
  UNFRAG_ASSIGN(const Handle handle, driver.Create({range.size(), location}, sharing));
  const absl::Cleanup release = [&driver, handle] {
    Retry([&] { return driver.Release(handle); }).IgnoreError();
  };
  UNFRAG_TRY(driver.Map(range, handle));
  absl::Status status = driver.GrantAccess(range, {driver.ordinal()});
  status.Update(Retry([&] { return driver.Unmap(range); }));
  return status;
}

}  // namespace

absl::StatusOr<Granularities> QueryGranularities(const Driver& driver) {
  const auto largest = [&](CUmemAllocationGranularity_flags which) -> absl::StatusOr<Bytes> {
    const auto with = [&](Sharing sharing) {
      return driver.Granularity(driver.ordinal(), Location::kDevice, sharing, which);
    };
    UNFRAG_ASSIGN(Bytes step, with({}));
    for (const Sharing sharing : FallbacksOf(driver.AdvertisedSharing()))
      step = std::max(step, with(sharing).value_or(step));
    return step;
  };
  UNFRAG_ASSIGN(const Bytes minimum, largest(CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  UNFRAG_ASSIGN(const Bytes recommended, largest(CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
  return Granularities{minimum, recommended.RoundUp(minimum)};
}

absl::StatusOr<Sharing> TrySharing(const Driver& driver, Sharing wanted, ChunkKind kind) {
  UNFRAG_ASSIGN(const Range range, driver.Reserve(kind.size, kind.size.LargestPowerOfTwoFactor()));
  const absl::Cleanup unreserve = [&] {
    Retry([&] { return driver.Unreserve(range); }).IgnoreError();
  };
  absl::Status status;
  for (const Sharing sharing : FallbacksOf(wanted)) {
    status = RunTrial(driver, kind.location, sharing, range);
    if (status.ok()) return sharing;
    // A full device says nothing about what it can share.
    if (absl::IsResourceExhausted(status)) break;
  }
  return status;
}

}  // namespace unfrag::internal
