#include "lib/tool/stress/stress.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "lib/core/base/status.h"
#include "lib/tool/replay/outcome.h"
#include "lib/tool/workloads/workloads.h"

namespace unfrag::tool {
namespace {

// Tight enough to make the allocator remap and wait, with room for part-used chunks.
uint64_t TightCapacity(uint64_t peak_live_bytes, const Options& options) {
  constexpr uint64_t kLeastSpareBytes = uint64_t{128} << 20;
  return peak_live_bytes + peak_live_bytes / 5 +
         std::max(kLeastSpareBytes, 8 * options.chunk_bytes);
}

uint64_t Scaled(uint64_t bytes, double factor) {
  return static_cast<uint64_t>(static_cast<double>(bytes) * factor);
}

bool RanOutOfMemory(const RunResult& result) {
  return result.failure && result.failure->kind == ReplayFailure::Kind::kOutOfMemory;
}

}  // namespace

Tally Tally::Of(RunResult run, uint64_t peak_live_bytes) {
  // The peaks of threads need not have coincided.
  const uint64_t live = run.failure ? peak_live_bytes : run.stats.peak_live_bytes;
  const uint64_t held = run.counts.peak_physical_bytes + run.stats.peak_overflow_bytes;
  const double excess =
      run.failure || live == 0 ? 0 : static_cast<double>(held) / static_cast<double>(live) - 1;
  return {std::move(run), 1, live, excess};
}

void Tally::Add(const Tally& other) {
  const auto keep_most = [](auto& mine, auto theirs) { mine = std::max(mine, theirs); };
  const RunResult& run = other.result;
  runs += other.runs;
  keep_most(peak_live_bytes, other.peak_live_bytes);
  keep_most(held_over_live, other.held_over_live);
  keep_most(result.capacity_bytes, run.capacity_bytes);
  keep_most(result.counts.peak_physical_bytes, run.counts.peak_physical_bytes);
  keep_most(result.stats.peak_overflow_bytes, run.stats.peak_overflow_bytes);
  result.counts.host_waits += run.counts.host_waits;
  for (const auto count : {&Stats::stream_waits, &Stats::remapped_bytes, &Stats::released_bytes,
                           &Stats::overflowed_bytes}) {
    result.stats.*count += run.stats.*count;
  }
  for (const auto count : {&DriverCounts::create, &DriverCounts::map, &DriverCounts::access,
                           &DriverCounts::unmap, &DriverCounts::release}) {
    result.counts.driver.*count += run.counts.driver.*count;
  }
  result.latencies.Merge(run.latencies);
  if (!result.failure) result.failure = run.failure;
}

StressTest::StressTest(Description description, RunOptions options)
    : description_(std::move(description)), options_(std::move(options)) {
  options_.verify = true;
}

absl::Status StressTest::RunSeed(Gpu& gpu, uint64_t seed, const Follower& follow) {
  UNFRAG_ASSIGN(const Job job, MakeJob(gpu, seed));
  RunOptions options = options_;
  options.capacity_bytes = job.capacity_bytes;
  UNFRAG_ASSIGN(RunResult result, Run(gpu, job, options, follow));
  NoteFailure(job, result, /*without_remap=*/false);
  tally_.Add(Tally::Of(std::move(result), job.peak_live_bytes));
  if (failure_ || !options_.allocator.remap) return absl::OkStatus();
  return CompareWithoutRemap(gpu, job, follow);
}

absl::StatusOr<StressTest::Job> StressTest::MakeJob(const Gpu& gpu, uint64_t seed) const {
  UNFRAG_ASSIGN(const uint64_t most, MostCapacity(gpu));
  Job job = {seed};
  UNFRAG_ASSIGN(job.threads, MakeThreads(description_, seed));
  const uint64_t peak = job.peak_live_bytes = PeakLiveBytes(job.threads);
  const std::optional<double> fill = description_.fill;
  if (!options_.capacity_bytes) {
    const uint64_t fitting = std::min(peak, most);
    job.capacity_bytes = std::min(
        most, fill ? Scaled(fitting, 1 / *fill) : TightCapacity(fitting, options_.allocator));
    return job;
  }
  job.capacity_bytes = *options_.capacity_bytes;
  if (!fill) return job;

  const uint64_t capacity = std::min(job.capacity_bytes, most);
  job.peak_live_bytes = Scaled(capacity, *fill);
  if (peak > job.peak_live_bytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "with seed %d its peak is %s, more than %g%% of %s; give a larger --capacity, or none",
        seed, FormatSize(peak), 100 * *fill, FormatSize(capacity)));
  }
  UNFRAG_ASSIGN(job.threads, MakeThreads(description_, seed, job.peak_live_bytes - peak));
  return job;
}

absl::StatusOr<RunResult> StressTest::Run(Gpu& gpu, const Job& job, RunOptions options,
                                          const Follower& follow) const {
  follow(options,
         absl::StrFormat("%s, seed %d, remapping %s", description_.name, job.seed,
                         options.allocator.remap ? "on" : "off"),
         job.threads.front().rows.size());
  return RunUnfrag(gpu, job.threads, options);
}

absl::Status StressTest::CompareWithoutRemap(Gpu& gpu, const Job& job, const Follower& follow) {
  RunOptions options = ForSideRun(options_, job.capacity_bytes);
  options.verify = true;
  options.allocator.remap = false;
  UNFRAG_ASSIGN(RunResult result, Run(gpu, job, options, follow));
  if (RanOutOfMemory(result)) {
    ++misfits_without_remap_;
    options.capacity_bytes.reset();
    UNFRAG_ASSIGN(result, Run(gpu, job, options, follow));
  }
  if (!RanOutOfMemory(result)) NoteFailure(job, result, /*without_remap=*/true);
  without_remap_.Add(Tally::Of(std::move(result), job.peak_live_bytes));
  return absl::OkStatus();
}

void StressTest::NoteFailure(const Job& job, const RunResult& result, bool without_remap) {
  if (!result.failure) return;
  const Trace& trace = job.threads[result.thread];
  failure_ = {.cause = *result.failure,
              .seed = job.seed,
              .without_remap = without_remap,
              .thread = result.thread,
              .step = trace.Count(Trace::Op::kStep, result.rows_done) + 1};
  if (result.rows_done < trace.rows.size()) failure_->row = result.rows_done;
}

}  // namespace unfrag::tool
