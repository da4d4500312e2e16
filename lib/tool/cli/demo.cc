// The point of the allocator in one screen. Every figure is measured as it runs.

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "lib/core/base/status.h"
#include "lib/tool/cli/commands.h"
#include "lib/tool/cli/table.h"
#include "lib/tool/replay/outcome.h"
#include "lib/tool/workloads/workloads.h"

namespace unfrag::tool {
namespace {

constexpr uint32_t kSquares = 32;
constexpr uint64_t kSquareBytes = uint64_t{32} << 20;
constexpr uint64_t kDeviceBytes = kSquares * kSquareBytes;
constexpr uint64_t kTensorBytes = kDeviceBytes / 2;
constexpr uint64_t kDemoSteps = 100;
constexpr uint64_t kSparePercent = 3;
constexpr uint64_t kLackingPercent = 10;

Trace FragmentThenAskForHalf() {
  TraceBuilder builder;
  for (uint32_t i = 0; i < kSquares; ++i) builder.Alloc({.bytes = kSquareBytes});
  for (uint32_t i = 0; i < kSquares; i += 2) builder.Free(i);
  builder.Alloc({.bytes = kTensorBytes});
  return std::move(builder).Finish();
}

// One character for each square of address space that has memory behind it.
std::string DrawSquares(const Snapshot& snapshot) {
  std::string picture;
  for (const Snapshot::Region& region : snapshot.pools.front().regions) {
    for (const Snapshot::Range& range : region.ranges) {
      const bool live = range.state == Snapshot::State::kLive;
      const char mark = range.state == Snapshot::State::kUnmapped ? ' '
                        : !live                                   ? '.'
                        : range.bytes == kTensorBytes             ? 'T'
                                                                  : '#';
      picture.append(std::min<uint64_t>(range.bytes / kSquareBytes, kSquares / 2), mark);
    }
  }
  return picture.substr(0, picture.find_last_not_of(' ') + 1);
}

std::string Verdict(const Trace& trace, const RunResult& result) {
  if (!result.failure && result.stats.overflowed_bytes != 0) {
    return absl::StrFormat("succeeds: %d of %d steps use the host, up to %s; verified",
                           result.overflow.steps_on_host, result.overflow.steps,
                           FormatSize(result.stats.peak_overflow_bytes));
  }
  if (!result.failure) {
    return absl::StrFormat("succeeds: %s of free pages moved, live bytes verified",
                           FormatSize(result.stats.remapped_bytes));
  }
  if (result.failure->kind != ReplayFailure::Kind::kOutOfMemory) return result.failure->message;
  return absl::StrFormat("out of memory: %s asked for, %s free",
                         FormatSize(trace.blocks[trace.rows[result.rows_done].block].bytes),
                         FormatSize(result.capacity_bytes - result.stats.live_bytes));
}

// Runs `trace` with remapping off and on, and prints how each ends. True if remapping completes it.
absl::StatusOr<bool> Compare(Gpu& gpu, const Trace& trace, uint64_t capacity_bytes, bool draw) {
  TableRows rows;
  bool completed = false;
  for (const bool remap : {false, true}) {
    absl::StatusOr<Snapshot> snapshot;
    RunOptions options = {.capacity_bytes = capacity_bytes, .verify = true};
    options.allocator.remap = remap;
    options.observer = [&](const ReplayPosition& position, Allocator& allocator) {
      if (position.last) snapshot = allocator.TakeSnapshot();
    };
    UNFRAG_ASSIGN(const RunResult result, RunUnfrag(gpu, trace, options));
    UNFRAG_TRY(snapshot.status());
    completed = !result.failure;

    const char* name = remap ? "Remapping on" : "Remapping off";
    if (draw) rows.push_back({std::exchange(name, ""), DrawSquares(*snapshot)});
    rows.push_back({name, Verdict(trace, result)});
  }
  std::cout << "\n" << FormatTable(rows, 2) << std::endl;
  return completed;
}

// The same with overflow off and on. A machine that refuses the option is no failure of the demo.
absl::StatusOr<bool> CompareOverflow(Gpu& gpu, const Trace& trace, uint64_t capacity_bytes) {
  RunOptions options = {.capacity_bytes = capacity_bytes};
  UNFRAG_ASSIGN(const RunResult without, RunUnfrag(gpu, trace, options));
  options.verify = true;
  options.allocator.overflow_bytes = kAutomaticOverflowBytes;
  const absl::StatusOr<RunResult> with = RunUnfrag(gpu, trace, options);
  const TableRows rows = {
      {"Overflow off", Verdict(trace, without)},
      {"overflow=on", with.ok() ? Verdict(trace, *with) : std::string(with.status().message())}};
  std::cout << "\n" << FormatTable(rows, 2) << std::endl;
  return !with.ok() || !with->failure;
}

}  // namespace

absl::StatusOr<bool> DemoCommand(const Flags& flags) {
  UNFRAG_ASSIGN(const std::unique_ptr<Gpu> gpu, Gpu::Open(flags.device));
  std::cout << "unfrag, on " << (gpu->simulator() != nullptr ? "a " : "") << gpu->name() << "\n\n";

  std::cout << absl::StrFormat(
      "1. Fill %d GiB with %d MiB blocks (#), free every other (.), ask for %d MiB (T).\n",
      kDeviceBytes >> 30, kSquareBytes >> 20, kTensorBytes >> 20);
  UNFRAG_ASSIGN(const bool squares_fit,
                Compare(*gpu, FragmentThenAskForHalf(), kDeviceBytes, /*draw=*/true));

  UNFRAG_ASSIGN(const Trace trace, MakeWorkload("transformer", /*seed=*/1, kDemoSteps));
  const uint64_t capacity = trace.peak_live_bytes / 100 * (100 + kSparePercent);
  std::cout << absl::StrFormat(
      "2. A model of training a transformer at varying lengths, %s allocations.\n"
      "   At most %s is live, and the device has %d%% more than that.\n",
      FormatCount(trace.blocks.size()), FormatSize(trace.peak_live_bytes), kSparePercent);
  UNFRAG_ASSIGN(const bool trace_fits, Compare(*gpu, trace, capacity, /*draw=*/false));

  std::cout << absl::StrFormat(
      "3. The same job on %d%% less than its peak, which may overflow into host memory.\n",
      kLackingPercent);
  UNFRAG_ASSIGN(
      const bool survives,
      CompareOverflow(*gpu, trace, trace.peak_live_bytes / 100 * (100 - kLackingPercent)));

  std::cout << "Try your own trace or PyTorch memory snapshot: unfrag report FILE\n";
  return squares_fit && trace_fits && survives;
}

}  // namespace unfrag::tool
