#include <algorithm>
#include <fstream>
#include <iostream>
#include <numeric>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "tests/model/generator.h"
#include "tests/model/shrink.h"

namespace unfrag::model {
namespace {

constexpr const char* kUsage =
    R"(Checks the allocator against a model, on the simulator.

  model_test [--seed=N] [--operations=N] [--no-shrink]
      Runs generated programs, from seed N upwards, until that many operations are done. Prints the
      first failure as a short trace.
  model_test TRACE...
      Replays traces.
)";

struct Flags {
  uint64_t seed = 1;
  uint64_t operations = 500'000;
  bool shrink = true;
  std::vector<std::string> traces;
};

bool ParseFlag(absl::string_view flag, Flags& flags) {
  if (absl::ConsumePrefix(&flag, "--seed=")) return absl::SimpleAtoi(flag, &flags.seed);
  if (absl::ConsumePrefix(&flag, "--operations=")) return absl::SimpleAtoi(flag, &flags.operations);
  if (flag == "--no-shrink") return std::exchange(flags.shrink, false);
  flags.traces.emplace_back(flag);
  return !absl::StartsWith(flag, "-");
}

bool ReplayTrace(const std::string& path) {
  std::stringstream text;
  if (!(text << std::ifstream(path).rdbuf())) {
    std::cerr << path << ": cannot read it\n";
    return false;
  }
  const absl::StatusOr<Program> program = ParseProgram(text.str());
  Tally tally;
  const std::string failure =
      program.ok() ? RunProgram(*program, tally) : program.status().ToString();
  std::cout << path << ": " << (failure.empty() ? "passed" : failure) << "\n";
  return failure.empty();
}

// A generator or a runner that stopped reaching something would otherwise pass for ever.
bool ReportCoverage(const Tally& tally) {
  std::vector<std::pair<const char*, uint64_t>> counts = {
      {"remapped MiB", tally.remapped_bytes >> 20},
      {"stream waits", tally.stream_waits},
      {"host waits", tally.host_waits},
      {"out of memory", tally.out_of_memory},
      {"disturbed calls", tally.disturbed_calls},
      {"evictions", tally.evictions},
      {"uses of the reserve", tally.reserve_uses},
      {"reuses of a graph's scratch", tally.scratch_reuses},
      {"reuses of a block that a graph reads", tally.workspace_reuses},
      {"launches over freed blocks", tally.launches_over_freed_blocks}};
  for (int kind = 0; kind < Operation::kKinds; ++kind) {
    counts.emplace_back(Operation::kTraits[kind].name, tally.operations[kind]);
  }
  bool reached_all = true;
  for (const auto& [name, count] : counts) {
    std::cout << "  " << name << ": " << count << (count == 0 ? ", NEVER REACHED\n" : "\n");
    reached_all &= count > 0;
  }
  return reached_all;
}

bool Search(const Flags& flags) {
  Tally tally;
  const auto done = [&] { return std::reduce(tally.operations.begin(), tally.operations.end()); };
  uint64_t seed = flags.seed;
  for (; done() < flags.operations; ++seed) {
    Program program = ProgramFromSeed(seed);
    std::string failure = RunInChild(program, tally);
    if (failure.empty()) continue;
    std::cout << "# Seed " << seed << " fails, after " << done() << " operations in all."
              << std::endl;
    if (flags.shrink) {
      program = Shrink(std::move(program), failure);
      failure = RunInChild(program, tally);
    }
    std::cout << "# " << absl::StrReplaceAll(failure, {{"\n", "\n# "}}) << "\n" << ToText(program);
    return false;
  }
  std::cout << done() << " operations in " << seed - flags.seed << " programs passed.\n";
  return ReportCoverage(tally);
}

}  // namespace
}  // namespace unfrag::model

int main(int argc, char** argv) {
  unfrag::model::Flags flags;
  for (int i = 1; i < argc; ++i) {
    if (ParseFlag(argv[i], flags)) continue;
    std::cerr << unfrag::model::kUsage;
    return 2;
  }
  bool passed = !flags.traces.empty() || Search(flags);
  for (const std::string& path : flags.traces) passed &= unfrag::model::ReplayTrace(path);
  return passed ? 0 : 1;
}
