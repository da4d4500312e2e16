#include "lib/tool/workloads/workloads.h"

#include <algorithm>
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

absl::StatusOr<Iteration> Start(Program& program, const Description& description) {
  if (!description.built_in) return Described(program, description);
  for (const Workload& workload : kWorkloads) {
    if (absl::EqualsIgnoreCase(description.name, workload.name)) return workload.start(program);
  }
  return absl::InvalidArgumentError(absl::StrCat("there is no workload ", Quoted(description.name),
                                                 ": choose from ",
                                                 absl::StrJoin(WorkloadNames(), ", ")));
}

absl::StatusOr<Trace> MakeThread(const Description& description, uint64_t seed,
                                 uint64_t weight_bytes) {
  constexpr uint64_t kLargestWeight = 256 * kMebibyte;
  Program program(seed);
  for (uint64_t made = 0; made < weight_bytes; made += kLargestWeight) {
    program.New(std::min(weight_bytes - made, kLargestWeight));
  }
  UNFRAG_ASSIGN(const Iteration iterate, Start(program, description));
  TraceBuilder& builder = program.builder();
  for (uint64_t step = 1; step <= description.steps; ++step) {
    if (builder.trace().rows.size() > kMaxRows / description.threads) {
      return absl::InvalidArgumentError(absl::StrCat(
          "at most ", step - 2, " steps of ", description.name, " fit in ", kMaxRows, " rows"));
    }
    iterate();
    if (description.trim_every != 0 && step % description.trim_every == 0) builder.Trim(0);
    builder.Step();
  }
  return std::move(builder).Finish();
}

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
  return MakeThread({.name = name, .built_in = true, .steps = steps}, seed, 0);
}

absl::StatusOr<std::vector<Trace>> MakeThreads(const Description& description, uint64_t seed,
                                               uint64_t weight_bytes) {
  std::vector<Trace> threads(description.threads);
  for (uint64_t i = 0; i < threads.size(); ++i) {
    UNFRAG_ASSIGN(threads[i], MakeThread(description, seed + (i << 32), i == 0 ? weight_bytes : 0));
  }
  return threads;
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
