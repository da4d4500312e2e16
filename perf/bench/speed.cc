// The time of a warm allocation with its free, for unfrag and a rival that take turns.

#include <iostream>
#include <optional>

#include "absl/strings/str_cat.h"
#include "lib/tool/workloads/workloads.h"
#include "perf/bench/bench.h"
#include "perf/bench/script.h"
#include "perf/bench/side.h"
#include "perf/bench/turns.h"

namespace unfrag::tool {
namespace {

struct SpeedCase {
  std::string name;
  std::function<std::vector<Script>()> make_scripts;  // One for each thread.
  uint64_t needed_bytes = 12 * kGiB;
  bool attach = true;
  Options options;
};

void CompareSpeed(const Gpu& gpu, const SpeedCase& speed_case, std::optional<Plugin> mode,
                  benchmark::State& state) {
  const std::vector<Script> scripts = speed_case.make_scripts();
  const auto streams = MakeStreams(gpu, scripts.back().streams);
  UnfragPeer unfrag(gpu, absl::MakeSpan(streams).first(speed_case.attach ? streams.size() : 0),
                    speed_case.options);
  const std::unique_ptr<Peer> pytorch = mode ? Require(LoadPeer(gpu, *mode)) : nullptr;
  Side ours(gpu, unfrag, scripts, streams);
  std::optional<Side> theirs;
  if (pytorch) theirs.emplace(gpu, *pytorch, scripts, streams);

  Turns turns(gpu, state);
  while (state.KeepRunning()) {
    turns.AddOurs(ours.Play());
    if (theirs) turns.AddTheirs(theirs->Play());
  }
  turns.Report(pytorch.get());
}

// What the driver charges for the calls that the comparisons count.
void TimeEventCalls(const Bench& bench, benchmark::State& state) {
  constexpr int kRecords = 10'000;
  const auto event = Require(bench.gpu.CreateEvent());
  const auto record = UNFRAG_CUDA(bench.gpu, cuEventRecord);
  const auto query = UNFRAG_CUDA(bench.gpu, cuEventQuery);
  Samples times;
  while (state.KeepRunning()) {
    const int64_t start = ThreadNow();
    for (int i = 0; i < kRecords; ++i) {
      Require(bench.gpu.Check(record(event.get(), nullptr), "cuEventRecord"));
      query(event.get());
    }
    const double time = static_cast<double>(ThreadNow() - start) / (2 * kRecords);
    times.Add(time);
    state.SetIterationTime(time * 1e-9);
  }
  state.counters["call_ns"] = times.Median();
}

std::vector<SpeedCase> ListSpeedCases(const Bench& bench) {
  const auto fixed = [](uint64_t bytes) {
    return [bytes] { return std::vector{MakeChurn(1, bytes, bytes)}; };
  };
  const auto mixed = [] { return std::vector{MakeMixedChurn()}; };
  std::vector<SpeedCase> cases = {
      // By default PyTorch cuts the first two from a segment. The third is a whole one.
      {"fixed/4KiB", fixed(4 * kKiB), kGiB},
      {"fixed/4MiB", fixed(4 * kMiB), kGiB},
      {"fixed/64MiB", fixed(64 * kMiB), kGiB},
      {"mixed", mixed},
      {"two_threads",
       [] {
         return std::vector{MakeMixedChurn(0), MakeMixedChurn(1)};
       },
       24 * kGiB},
      {.name = "raw_handle", .make_scripts = mixed, .attach = false},
  };
  // Nothing overflows: this is what the option costs a job that fits.
  const Options overflow = Require(ParseOptions("overflow=on"));
  if (const auto made = Allocator::Create(bench.gpu.AllocatorOptions(overflow)); made.ok()) {
    cases.push_back({.name = "overflow_on", .make_scripts = mixed, .options = overflow});
  } else {
    std::cerr << "Skipping speed/overflow_on: " << made.status().message() << "\n";
  }
  for (const TraceFile& file : bench.traces) {
    const Trace trace = Require(ReadFileOrWorkload(file.path)).trace;
    const Script script = MakeScript(trace);
    if (script.pairs == 0) Fail(absl::InvalidArgumentError(file.path + ": allocates nothing"));
    // Both allocators keep their caches at once, and each stream may have its own in PyTorch.
    const uint64_t copies = bench.rivals.empty() ? 2 : 4 + trace.streams.size() / 2;
    cases.push_back({"trace/" + file.name, [script] { return std::vector{script}; },
                     copies * trace.peak_live_bytes});
  }
  return cases;
}

}  // namespace

void AddSpeedBenchmarks(const Bench& bench) {
  bench.Add("event_call", 0, bench.rounds, [&](auto& state) { TimeEventCalls(bench, state); });
  std::vector<std::optional<Plugin>> rivals(bench.rivals.begin(), bench.rivals.end());
  if (rivals.empty()) rivals.emplace_back();
  for (const SpeedCase& speed_case : ListSpeedCases(bench)) {
    for (const std::optional<Plugin>& rival : rivals) {
      bench.Add(absl::StrCat("speed/", speed_case.name, "/", rival ? rival->name : "alone"),
                speed_case.needed_bytes, bench.rounds, [&bench, speed_case, rival](auto& state) {
                  CompareSpeed(bench.gpu, speed_case, rival, state);
                });
    }
  }
}

}  // namespace unfrag::tool
