// The point of the allocator in one screen. Every figure is measured as it runs.

#include <algorithm>
#include <iostream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "perf/cli/commands.h"
#include "perf/cli/table.h"
#include "perf/embedded.h"
#include "perf/replay/outcome.h"
#include "perf/status_macros.h"

namespace unfrag::perf {
namespace {

constexpr uint32_t kSquares = 32;
constexpr uint64_t kSquareBytes = uint64_t{32} << 20;
constexpr uint64_t kDeviceBytes = kSquares * kSquareBytes;
constexpr uint64_t kTensorBytes = kDeviceBytes / 2;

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

// The verdict to print, which is good if it is the one that the demo is there to show.
struct DemoPart {
  std::string text;
  bool as_expected = true;
};

absl::StatusOr<DemoPart> ShowFragmentedDevice(Gpu& gpu) {
  DemoPart part = {absl::StrFormat(
      "1. Fill %s with %s blocks (#), free every other one (.), ask for %s (T).\n\n",
      FormatSize(kDeviceBytes), FormatSize(kSquareBytes), FormatSize(kTensorBytes))};
  const Trace trace = FragmentThenAskForHalf();
  TableRows rows;
  for (const bool remap : {false, true}) {
    absl::StatusOr<Snapshot> snapshot;
    RunOptions options = {.capacity_bytes = kDeviceBytes, .verify = true};
    options.allocator.remap = remap;
    options.observer = [&](const ReplayPosition& position, Allocator& allocator) {
      if (position.last) snapshot = allocator.TakeSnapshot();
    };
    UNFRAG_PERF_ASSIGN(const RunResult result, RunUnfrag(gpu, trace, options));
    UNFRAG_PERF_TRY(snapshot.status());

    std::string verdict =
        absl::StrFormat("succeeds: %s of free pages moved; live blocks stayed put, bytes verified",
                        FormatSize(result.stats.remapped_bytes));
    if (result.failure) {
      const uint64_t free_bytes = snapshot->stats.physical_bytes - snapshot->stats.live_bytes;
      verdict = result.failure->kind == ReplayFailure::Kind::kOutOfMemory
                    ? absl::StrCat("out of memory, with ", FormatSize(free_bytes), " free")
                    : result.failure->message;
    }
    part.as_expected &= remap != result.failure.has_value();
    rows.push_back({remap ? "Remapping on" : "Remapping off", DrawSquares(*snapshot)});
    rows.push_back({"", verdict});
  }
  part.text += FormatTable(rows, 2);
  return part;
}

absl::StatusOr<DemoPart> ShowRealTrace(Gpu& gpu) {
  std::istringstream file{std::string(kDemoTrace)};
  UNFRAG_PERF_ASSIGN(const Recording recording, ReadRecording(file, "the demo's trace"));
  const uint64_t live = recording.trace.peak_live_bytes;
  DemoPart part = {absl::StrFormat(
      "2. A real trace: ViT-L inference at varying sizes, %s allocations, %s peak live.\n\n",
      FormatCount(recording.trace.blocks.size()), FormatSize(live))};

  TableRows rows = {{"", "Peak held", "Over live", "Remapped", "Host waits"}};
  for (const auto& [name, settings] : {std::pair("Remapping off", "remap=off"),
                                       {"Remapping on", ""},
                                       {"Remapping on, slack 1%", "slack=1%"}}) {
    RunOptions options;
    UNFRAG_PERF_ASSIGN(options.allocator, ParseOptions(settings));
    UNFRAG_PERF_ASSIGN(const RunResult result, RunUnfrag(gpu, recording.trace, options));
    const uint64_t held = result.counts.peak_physical_bytes;
    rows.push_back({name, FormatSize(held), result.failure ? "failed" : FormatExcess(held, live),
                    FormatSize(result.stats.remapped_bytes),
                    FormatCount(result.counts.host_waits)});
    part.as_expected &= !result.failure || !options.allocator.remap;
  }
  part.text += FormatTable(rows);
  return part;
}

}  // namespace

absl::StatusOr<bool> DemoCommand(const Flags& flags) {
  UNFRAG_PERF_ASSIGN(const std::unique_ptr<Gpu> gpu, Gpu::Open(flags.device));
  std::cout << "unfrag, on " << (gpu->simulator() != nullptr ? "a " : "") << gpu->name() << "\n\n";
  bool as_expected = true;
  for (const auto show : {ShowFragmentedDevice, ShowRealTrace}) {
    UNFRAG_PERF_ASSIGN(const DemoPart part, show(*gpu));
    std::cout << part.text << "\n" << std::flush;
    as_expected &= part.as_expected;
  }
  std::cout
      << "Try your own trace or PyTorch memory snapshot:  unfrag report FILE -o report.html\n";
  return as_expected;
}

}  // namespace unfrag::perf
