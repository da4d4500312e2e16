#include <CLI/CLI.hpp>
#include <iostream>

#include "lib/core/base/status.h"
#include "lib/tool/workloads/workloads.h"
#include "perf/peers/compare.h"
#include "perf/peers/output.h"
#include "perf/peers/trace_files.h"

namespace unfrag::tool {
namespace {

struct PeerFlags {
  std::vector<std::string> traces;
  std::string device;
  bool json = false;
};

// Returns whether every allocator gave its figures.
absl::StatusOr<bool> ComparePeers(const PeerFlags& flags) {
  UNFRAG_ASSIGN(std::vector<TraceFile> files, ListTraceFiles(flags.traces));
  if (flags.traces.empty()) {
    for (const std::string& job : LongJobs()) files.push_back({job, job});
  }
  UNFRAG_ASSIGN(const DeviceFacts device, ProbeDevice(flags.device));
  const Lineup lineup = MakeLineup(device);

  // A bad file should not come to light after minutes of work.
  std::vector<Recording> recordings;
  for (const TraceFile& file : files) {
    UNFRAG_ASSIGN(recordings.emplace_back(), ReadFileOrWorkload(file.path));
    if (recordings.back().trace.peak_live_bytes == 0) {
      return absl::InvalidArgumentError(file.path + ": allocates nothing");
    }
    for (const std::string& warning : recordings.back().warnings) std::cerr << warning << "\n";
  }

  bool all_ran = true;
  std::vector<Comparison> comparisons;
  for (size_t i = 0; i < files.size(); ++i) {
    std::cerr << "Replaying " << files[i].name << " (" << i + 1 << " of " << files.size() << ")\n";
    comparisons.push_back(Compare(lineup, files[i].name, recordings[i].trace));
    for (size_t entrant = 0; entrant < lineup.entrants.size(); ++entrant) {
      const absl::Status& status = comparisons.back().standings[entrant].status();
      if (!status.ok()) std::cerr << lineup.entrants[entrant].name << ": " << status << "\n";
      all_ran &= status.ok();
    }
  }
  std::cout << (flags.json ? ComparisonJson : ComparisonText)(lineup, comparisons);
  return all_ran;
}

int PeersMain(int argc, char** argv) {
  PeerFlags flags;
  CLI::App app("Replays traces through unfrag and its peers, and compares memory.", "unfrag_peers");
  app.add_option("traces", flags.traces,
                 "Traces, folders of them, or workload:NAME[:SEED[:STEPS]]; by default the samples "
                 "and the long jobs");
  app.add_option("--device", flags.device, "sim or a GPU's number; by default GPU 0, or else sim");
  app.add_flag("--json", flags.json, "Print one JSON object");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  const absl::StatusOr<bool> all_ran = ComparePeers(flags);
  if (all_ran.ok()) return *all_ran ? 0 : 1;
  std::cerr << "unfrag_peers: " << all_ran.status().message() << "\n";
  return 2;
}

}  // namespace
}  // namespace unfrag::tool

// NOLINTNEXTLINE(bugprone-exception-escape): only if the host is out of memory or threads.
int main(int argc, char** argv) { return unfrag::tool::PeersMain(argc, argv); }
