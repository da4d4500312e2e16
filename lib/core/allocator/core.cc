// The core: its own life.

#include "lib/core/allocator/core.h"

#include <cstdlib>

#include "lib/core/allocator/overflow.h"
#include "lib/core/base/options_text.h"
#include "lib/core/base/status.h"

namespace unfrag::internal {
namespace {

absl::Status CheckOptions(const Options& options) {
  const auto refuse = [](const char* text) { return absl::InvalidArgumentError(text); };
  if (options.device < 0) return refuse("option device: it must not be negative");
  if (options.chunk_bytes == 0 || Bytes(options.chunk_bytes) > MiB(1024)) {
    return refuse("option chunk: it must be more than 0 and at most 1 GiB");
  }
  if (!(options.slack >= 0)) return refuse("option slack: it must be 0 or more");
  if (!(options.budget_fraction >= 0 && options.budget_fraction <= 1))
    return refuse("option budget: it must be at most 100%");
  if (!(options.headroom_fraction >= 0 && options.headroom_fraction <= 1))
    return refuse("option headroom: it must be at most 100%");
  if (!(options.wait_slack >= 0)) return refuse("option wait_slack: it must be 0 or more");
  if (options.reuse < Reuse::kAfterAllStreams || options.reuse > Reuse::kSameStream) {
    return refuse("option reuse: no such rule");
  }
  return absl::OkStatus();
}

std::string OrEnvironment(const std::string& value, const char* variable, const char* fallback) {
  if (!value.empty()) return value;
  const char* set = secure_getenv(variable);
  return set != nullptr && *set != '\0' ? set : fallback;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Core>> Core::Create(Options options) {
  UNFRAG_TRY(CheckOptions(options));
  UNFRAG_ASSIGN(std::unique_ptr<Driver> driver,
                Driver::Open(OrEnvironment(options.driver_path, "UNFRAG_DRIVER", "libcuda.so.1"),
                             options.device));
  UNFRAG_ASSIGN(Granularities granularity, QueryGranularities(*driver));
  if (options.overflow_bytes > 0) {
    if (options.overflow_bytes == kAutomaticOverflowBytes)
      options.overflow_bytes = AutomaticOverflowCap(*driver).count();
    UNFRAG_ASSIGN(granularity.host,
                  CheckOverflow(*driver, Bytes(options.overflow_bytes), granularity.minimum));
  }
  UNFRAG_ASSIGN(const Driver::MemoryInfo memory, driver->GetMemoryInfo());
  const auto share = [&](double fraction) {
    return static_cast<uint64_t>(fraction * static_cast<double>(memory.total.count()));
  };
  if (options.budget_fraction < 1)
    options.budget_bytes = std::min(options.budget_bytes, share(options.budget_fraction));
  options.headroom_bytes = std::max(options.headroom_bytes, share(options.headroom_fraction));
  auto core = std::make_shared<Core>(options, std::move(driver), granularity, memory.total);

  // A full device may have room later; the probe is repeated then.
  if (const absl::Status probe = core->backing()->Probe();
      !probe.ok() && !absl::IsResourceExhausted(probe)) {
    return absl::Status(probe.code(),
                        absl::StrCat("virtual memory management (VMM) does not work on device ",
                                     options.device, ": ", probe.message()));
  }
  if (const std::string path = OrEnvironment(options.trace_path, "UNFRAG_TRACE", "");
      !MeansNone(path)) {
    UNFRAG_ASSIGN(std::unique_ptr<TraceWriter> trace, TraceWriter::Open(path, options.device));
    core->parts_.journal.SetTrace(std::move(trace));
  }
  return core;
}

void Core::Close(std::shared_ptr<Core> core) {
  core->closed_ = true;
  // After a fork, its heap may be half-written.
  if (core->forked() || !core->backing()->Close()) KeepForever(std::move(core));
}

absl::Status Core::CheckUsable() const {
  if (forked()) {
    return absl::FailedPreconditionError(
        "this process was forked after CUDA had started, and cannot use it: spawn workers instead, "
        "or fork before the first allocation");
  }
  return closed_ ? absl::FailedPreconditionError("the allocator has been destroyed")
                 : absl::OkStatus();
}

absl::StatusOr<StreamHold> Core::Hold(Stream stream) {
  const StreamId id = heap().AttachedId(stream);
  return id != StreamId::kNone ? StreamHold(id) : parts_.streams.Hold(stream);
}

absl::StatusOr<StreamHold> Core::HoldUser(Stream stream) {
  const StreamId id = heap().OwnId(stream);
  return id != StreamId::kNone ? StreamHold(id) : parts_.streams.Hold(stream);
}

void Core::Maintain(MaintenanceDue due) {
  if (const auto locked = due.all ? backing_.TryLock() : std::nullopt) {
    (*locked)->Maintain();
  } else if (!due.fence.empty()) {
    parts_.streams.FenceAttached(due.fence).IgnoreError();
  }
}

void KeepForever(std::shared_ptr<void> object) {
  struct Kept {
    std::shared_ptr<void> object;
    Kept* earlier = nullptr;
  };
  static std::atomic<Kept*> latest = nullptr;  // Reachable, so that leak checkers stay quiet.
  auto* kept = new Kept{std::move(object)};
  kept->earlier = latest.exchange(kept);
}

}  // namespace unfrag::internal
