#include "lib/core/allocator/overflow.h"

#include <algorithm>

#include "lib/core/base/host_limits.h"
#include "lib/core/base/status.h"
#include "lib/core/driver/capabilities.h"
#include "unfrag/options.h"

namespace unfrag::internal {
namespace {

constexpr Bytes kFullDeviceBelow = MiB(64);
// Host chunks of this size are quicker to make and map than the smallest. They are used if the cap
// holds so many that part-used ones hardly matter.
constexpr Bytes kLargeHostChunk = MiB(16);
constexpr Bytes kLeastCapForLargeChunks = MiB(16 << 10);

bool UnderWsl(const Driver& driver) { return !driver.SimulatedHostBytes() && IsWsl(); }

HostLimit LimitOfHost(const Driver& driver) {
  const std::optional<Bytes> simulated = driver.SimulatedHostBytes();
  return simulated ? HostLimit{*simulated, "the simulated host"} : ReadHostLimit(driver.HostNode());
}

}  // namespace

bool HostCouldHold(const Driver& driver, Bytes bytes) {
  return !UnderWsl(driver) && bytes <= AutomaticOverflowCap(driver);
}

// The other half is for what the job has yet to load, such as its data loaders and checkpoints.
Bytes AutomaticOverflowCap(const Driver& driver) {
  return std::max(MiB(2), LimitOfHost(driver).bytes / 2 / CountHostSharers());
}

absl::StatusOr<Bytes> CheckOverflow(const Driver& driver, Bytes cap, Bytes device_granularity) {
  if (UnderWsl(driver)) {
    return absl::UnimplementedError(
        "option overflow: it is not safe under WSL2, where kernels have read stale host memory");
  }
  // The driver may take host memory past any limit, and get the process killed (rule 72).
  const HostLimit limit = LimitOfHost(driver);
  if (cap > limit.bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("option overflow: ", FormatSize(cap.count()), " is more than the ",
                     FormatSize(limit.bytes.count()), " that ", limit.source,
                     " can give now. overflow=on picks a cap that fits"));
  }
  const auto trial = [&]() -> absl::StatusOr<Bytes> {
    UNFRAG_ASSIGN(const Bytes step, driver.Granularity(driver.ordinal(), Location::kHost));
    const ChunkKind kind = {step.RoundUp(device_granularity), Location::kHost};
    absl::Status status = TrySharing(driver, {}, kind).status();
    if (status.ok()) return kind.size;
    // A full device has no room for page tables now, but may have later.
    UNFRAG_ASSIGN(const Driver::MemoryInfo memory, driver.GetMemoryInfo());
    if (absl::IsResourceExhausted(status) && memory.free < kFullDeviceBelow) return kind.size;
    return status;
  };
  absl::StatusOr<Bytes> chunk_size = trial();
  if (chunk_size.ok())
    return cap < kLeastCapForLargeChunks ? *chunk_size : kLargeHostChunk.RoundUp(*chunk_size);
  return absl::UnimplementedError(
      absl::StrCat("option overflow: this driver or platform cannot map host memory for device ",
                   driver.ordinal(),
                   " (it takes CUDA 12.2 or newer, and a container that allows NUMA "
                   "calls): ",
                   chunk_size.status().message()));
}

}  // namespace unfrag::internal
