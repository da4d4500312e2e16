#include "lib/tool/workloads/workloads.h"

#include <array>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/core/base/status.h"
#include "lib/tool/trace/input_limits.h"
#include "lib/tool/trace/text.h"
#include "lib/tool/workloads/program.h"

namespace unfrag::tool {
namespace {

constexpr absl::string_view kWorkloadPrefix = "workload:";
constexpr uint64_t kLongJobSteps = 200;

struct Workload {
  const char* name;
  Iteration (*start)(Program&);
  bool is_long = false;
};
constexpr std::array<Workload, 9> kWorkloads = {{{"transformer", Transformer},
                                                 {"vision", Vision},
                                                 {"serving", Serving},
                                                 {"checkerboard", Checkerboard},
                                                 {"prefetch", Prefetch, true},
                                                 {"pipeline", Pipeline, true},
                                                 {"hooks", Hooks, true},
                                                 {"kv-cache", KvCache, true},
                                                 {"eviction", Eviction, true}}};

}  // namespace

std::vector<std::string> WorkloadNames() {
  std::vector<std::string> names;
  names.reserve(kWorkloads.size());
  for (const Workload& workload : kWorkloads) names.emplace_back(workload.name);
  return names;
}

std::vector<std::string> LongJobs() {
  std::vector<std::string> jobs;
  for (const Workload& workload : kWorkloads) {
    if (workload.is_long) jobs.push_back(absl::StrCat(kWorkloadPrefix, workload.name));
  }
  return jobs;
}

absl::StatusOr<Trace> MakeWorkload(const std::string& name, uint64_t seed, uint64_t steps) {
  for (const Workload& workload : kWorkloads) {
    if (!absl::EqualsIgnoreCase(name, workload.name)) continue;
    Program program(seed);
    const Iteration iterate = workload.start(program);
    for (uint64_t step = 0; step < steps; ++step) {
      if (program.builder().trace().rows.size() > kMaxRows) {
        return absl::InvalidArgumentError(
            absl::StrCat("at most ", step - 1, " steps of ", name, " fit in ", kMaxRows, " rows"));
      }
      iterate();
      program.builder().Step();
    }
    return std::move(program.builder()).Finish();
  }
  return absl::InvalidArgumentError(absl::StrCat("there is no workload ", Quoted(name),
                                                 ": choose from ",
                                                 absl::StrJoin(WorkloadNames(), ", ")));
}

absl::StatusOr<Recording> ReadFileOrWorkload(const std::string& source,
                                             const ReadOptions& options) {
  absl::string_view rest = source;
  if (!absl::ConsumePrefix(&rest, kWorkloadPrefix)) return ReadRecording(source, options);
  const std::vector<std::string> parts = absl::StrSplit(rest, ':');
  uint64_t seed = 1;
  uint64_t steps = kLongJobSteps;
  if (parts.size() > 3 || (parts.size() > 1 && !absl::SimpleAtoi(parts[1], &seed)) ||
      (parts.size() > 2 && !absl::SimpleAtoi(parts[2], &steps))) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(source), " is not workload:NAME[:SEED[:STEPS]]"));
  }
  if (options.device) {
    return absl::InvalidArgumentError("only a PyTorch snapshot has devices to choose from");
  }
  Recording recording = {.name = source};
  UNFRAG_ASSIGN(recording.trace, MakeWorkload(parts[0], seed, steps));
  return recording;
}

}  // namespace unfrag::tool
