#include <CLI/CLI.hpp>
#include <iostream>
#include <optional>

#include "perf/bench/adapter.h"
#include "perf/bench/bench.h"
#include "perf/bench/summary.h"

namespace unfrag::tool {
namespace {

struct BenchFlags {
  std::string device;
  std::vector<std::string> traces;
  std::string adapter;
  int rounds = 21;
  bool alone = false;
  bool own_format = false;  // Google Benchmark's, in place of the summary.
};

int RunBenchmarks(const BenchFlags& flags) {
  std::optional<AdapterProcess> adapter;
  if (!flags.adapter.empty()) adapter.emplace(flags.device, flags.adapter);
  const std::unique_ptr<Gpu> gpu = OpenForBenchmarks(flags.device);
  Bench bench = {*gpu, flags.rounds, {}, Require(ListTraceFiles(flags.traces))};
  if (!flags.alone && IsBuilt(kPytorchDefault))
    bench.rivals = {kPytorchDefault, kPytorchExpandable};

  benchmark::AddCustomContext("device", gpu->name());
  benchmark::AddCustomContext("compiler", UNFRAG_COMPILER);
  AddSpeedBenchmarks(bench);
  if (adapter) AddAdapterBenchmarks(bench, *adapter);
  AddScaleBenchmarks(bench);
  AddGrowthBenchmarks(bench);
  AddSlowDriverBenchmarks(bench);
  AddKvCacheBenchmarks(bench);
  SummaryReporter summary;
  if (!flags.own_format) std::cout << "Timing on " << gpu->name() << "\n" << std::endl;
  if (benchmark::RunSpecifiedBenchmarks(flags.own_format ? nullptr : &summary) == 0) return 2;
  const Simulator* simulator = gpu->simulator();
  if (simulator != nullptr && simulator->report(0) != nullptr) {
    Fail(absl::InternalError(simulator->report(0)));
  }
  return 0;
}

int BenchMain(int argc, char** argv) {
  BenchFlags flags;
  CLI::App app("Times unfrag, beside PyTorch's allocator if that peer was built.", "unfrag_bench");
  app.footer(
      "Google Benchmark's flags work too: --benchmark_filter=speed/mixed picks cases, and\n"
      "--benchmark_format=console or json gives every figure.");
  app.allow_extras();
  app.add_option("traces", flags.traces, "Traces or folders of them; by default the samples");
  app.add_option("--device", flags.device, "sim or a GPU's number; by default GPU 0, or else sim");
  app.add_option("--rounds", flags.rounds, "Turns that each allocator takes")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  app.add_option("--adapter", flags.adapter, "unfrag's compiled PyTorch adapter, to time too");
  app.add_flag("--alone", flags.alone, "Leave PyTorch out");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  std::vector<std::string> extras = app.remaining();
  std::vector<char*> arguments = {argv[0]};
  for (std::string& extra : extras) {
    arguments.push_back(extra.data());
    flags.own_format |=
        extra.starts_with("--benchmark_format") || extra.starts_with("--benchmark_list");
  }
  auto count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(count, arguments.data())) return 2;
  return RunBenchmarks(flags);
}

}  // namespace
}  // namespace unfrag::tool

int main(int argc, char** argv) {
  try {
    return unfrag::tool::BenchMain(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "unfrag_bench: " << error.what() << "\n";
    return 1;
  }
}
