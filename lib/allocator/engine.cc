#include "lib/allocator/engine.h"

#include <cstdlib>

#include "lib/base/status.h"
#include "lib/policy/slack_policy.h"

namespace unfrag::internal {
namespace {

absl::Status CheckOptions(const Options& options) {
  const auto refuse = [](const char* text) { return absl::InvalidArgumentError(text); };
  if (options.device < 0) return refuse("option device: it must not be negative");
  if (options.chunk_bytes == 0 || Bytes(options.chunk_bytes) > MiB(1024)) {
    return refuse("option chunk: it must be more than 0 and at most 1 GiB");
  }
  if (!(options.slack >= 0)) return refuse("option slack: it must be 0 or more");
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

absl::StatusOr<std::shared_ptr<Engine>> Engine::Create(const Options& options) {
  UNFRAG_TRY(CheckOptions(options));
  UNFRAG_ASSIGN(std::unique_ptr<Driver> driver,
                Driver::Open(OrEnvironment(options.driver_path, "UNFRAG_DRIVER", "libcuda.so.1"),
                             options.device));
  UNFRAG_ASSIGN(const Granularities granularity, QueryGranularities(*driver));
  UNFRAG_ASSIGN(const Driver::MemoryInfo memory, driver->GetMemoryInfo());
  auto engine = std::make_shared<Engine>(options, std::move(driver), granularity, memory.total);

  Engine& fresh = *engine;
  const Guard slow(fresh.slow);
  // A full device may have room later; the probe is repeated then.
  if (const absl::Status probe = fresh.chunks.Probe();
      !probe.ok() && !absl::IsResourceExhausted(probe)) {
    return absl::Status(probe.code(),
                        absl::StrCat("virtual memory management (VMM) does not work on device ",
                                     options.device, ": ", probe.message()));
  }
  std::unique_ptr<TraceWriter> trace;
  if (const std::string path = OrEnvironment(options.trace_path, "UNFRAG_TRACE", "");
      !path.empty()) {
    UNFRAG_ASSIGN(trace, TraceWriter::Open(path, options.device));
  }
  const Guard hot(fresh.hot);
  fresh.books.journal.SetLimit(options.history_events);
  fresh.books.journal.SetTrace(std::move(trace));
  return engine;
}

void Engine::Close(std::shared_ptr<Engine> engine) {
  Engine& closing = *engine;
  // After a fork, its books may be half-written and its locks held by threads that are gone.
  if (closing.process.forked()) return KeepForever(std::move(engine));
  const Guard slow(closing.slow);
  closing.closed = true;
  // No stream is touched: the host may have destroyed them already.
  const auto wait = [&] {
    UNFRAG_TRY(closing.driver->SynchronizeContext());
    return closing.streams.WaitOnHost().status();
  };
  if (!closing.captures.empty() || !Retry(wait).ok()) return KeepForever(engine);
  closing.after_device_wait.clear();
  closing.chunks.Clear();
}

Engine::Engine(const Options& options, std::unique_ptr<Driver> driver, Granularities granularity,
               Bytes device_bytes)
    : options(options),
      driver(std::move(driver)),
      granularity(granularity),
      device_bytes(device_bytes),
      small_kind{granularity.minimum},
      large_kind{Bytes(options.chunk_bytes).RoundUp(granularity.minimum)},
      policy(options.policy != nullptr ? options.policy : std::make_shared<SlackPolicy>(options)),
      streams(*this->driver, options.reuse),
      chunks(*this->driver, granularity, chunk_counters),
      budget(options.budget_bytes),
      books(small_kind, large_kind, streams) {}

absl::Status Engine::CheckUsable() const {
  if (process.forked()) {
    return absl::FailedPreconditionError(
        "this process was forked after CUDA had started, and cannot use it: spawn workers instead, "
        "or fork before the first allocation");
  }
  return closed ? absl::FailedPreconditionError("the allocator has been destroyed")
                : absl::OkStatus();
}

Bytes Engine::Capacity(const Driver::MemoryInfo& memory) const {
  return std::min(budget, (chunks.physical() + memory.free).Beyond(Bytes(options.headroom_bytes)));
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
