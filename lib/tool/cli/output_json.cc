#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "lib/tool/cli/output.h"
#include "lib/tool/replay/wording.h"

namespace unfrag::tool {
namespace {

using Json = nlohmann::ordered_json;

// In the order of the enumerators.
constexpr std::array kFailureKinds = {"out_of_memory", "verification", "simulator_report", "error"};
constexpr std::array kFormats = {"trace", "pytorch_snapshot", "unfrag_snapshot"};

// A name from a file need not be UTF-8.
std::string Dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json CauseJson(const ReplayFailure& failure) {
  return {{"kind", kFailureKinds[static_cast<size_t>(failure.kind)]}, {"message", failure.message}};
}

Json FailureJson(const Outcome& outcome) {
  Json json = CauseJson(*outcome.result.failure);
  if (const Trace::Row* row = outcome.failed_row()) {
    json["event"] = outcome.result.rows_done + 1;
    if (row->line != 0) json["line"] = row->line;
  }
  return json;
}

Json FailureJson(const StressEnding& ending) {
  const StressFailure& failure = *ending.test.failure();
  Json json = CauseJson(failure.cause);
  if (failure.row) {
    json.update(
        {{"event", *failure.row + 1}, {"step", failure.step}, {"thread", failure.thread + 1}});
  }
  json.update({{"seed", failure.seed}, {"command", ending.command}});
  return json;
}

Json TorchJson(const Outcome& outcome) {
  const TorchFigures& torch = *outcome.recording.torch;
  Json json = {{"device", torch.device}, {"peak_reserved_bytes", torch.peak_held_bytes}};
  if (outcome.recording.made_under_unfrag) json["under_unfrag"] = true;
  if (const auto& failure = torch.out_of_memory) {
    Json& entry = json["out_of_memory"] = {{"request_bytes", failure->refusal.request.bytes},
                                           {"reserved_bytes", failure->held_bytes},
                                           {"device_free_bytes", failure->device_free_bytes}};
    if (outcome.grants_last_refusal) entry["unfrag_grants"] = *outcome.grants_last_refusal;
  }
  return json;
}

Json RefusalJson(const Trace& trace, const Refusal& refusal, bool recovered) {
  Json json = {{"request_bytes", refusal.request.bytes},
               {"live_bytes", refusal.live_bytes},
               {"recovered", recovered},
               {"event", refusal.row + 1}};
  if (refusal.request.line != 0) json["line"] = refusal.request.line;
  if (refusal.request.stack != 0) json["call_site"] = trace.CallSite(refusal.request.stack);
  if (refusal.capacity_bytes) json["capacity_bytes"] = *refusal.capacity_bytes;
  return json;
}

Json SettingsJson(const Gpu& gpu, const RunOptions& options, bool completed) {
  return {{"device", gpu.id()},
          {"device_name", gpu.name()},
          {"completed", completed},
          {"verify", options.verify},
          {"lag", options.lag == Lag::kNone ? "none" : "step"}};
}

Json FiguresJson(const RunResult& result, uint64_t peak_live_bytes) {
  const DriverCounts& driver = result.counts.driver;
  return {{"capacity_bytes", result.capacity_bytes},
          {"peak_live_bytes", peak_live_bytes},
          {"peak_physical_bytes", result.counts.peak_physical_bytes},
          {"peak_overflow_bytes", result.stats.peak_overflow_bytes},
          {"overflowed_bytes", result.stats.overflowed_bytes},
          {"host_waits", result.counts.host_waits},
          {"stream_waits", result.stats.stream_waits},
          {"remapped_bytes", result.stats.remapped_bytes},
          {"released_bytes", result.stats.released_bytes},
          {"driver",
           {{"create", driver.create},
            {"map", driver.map},
            {"access", driver.access},
            {"unmap", driver.unmap},
            {"release", driver.release}}},
          {"modelled_driver_seconds", ModelledDriverSeconds(driver)}};
}

Json FileJson(const Outcome& outcome) {
  const Recording& recording = outcome.recording;
  Json json = SettingsJson(outcome.gpu, outcome.options, outcome.completed());
  json.update(FiguresJson(outcome.result, recording.peak_live_bytes()));
  json["trims"] = outcome.trims();
  if (!outcome.completed()) json["failure"] = FailureJson(outcome);
  json["format"] = kFormats[static_cast<size_t>(recording.format)];
  json["has_history"] = !recording.state;
  if (outcome.options.allocator.overflow_bytes != 0) {
    const OverflowFigures& overflow = outcome.result.overflow;
    json["overflow"] = {{"steps", overflow.steps},
                        {"steps_on_host", overflow.steps_on_host},
                        {"steps_inferred", overflow.steps_inferred},
                        {"peak_live_bytes", overflow.peak_live_bytes},
                        {"modelled_least_added_seconds", overflow.least_added_seconds}};
  }
  if (recording.torch) json["pytorch"] = TorchJson(outcome);
  Json& refusals = json["refusals"] = Json::array();
  for (const Refusal& refusal : recording.refusals.recovered) {
    refusals.push_back(RefusalJson(recording.trace, refusal, /*recovered=*/true));
  }
  if (const std::optional<Refusal>& fatal = recording.refusals.fatal) {
    refusals.push_back(RefusalJson(recording.trace, *fatal, /*recovered=*/false));
  }
  json["warnings"] = recording.warnings;
  return json;
}

Json TallyJson(const Tally& tally) {
  const Latencies& latencies = tally.result.latencies;
  Json json = FiguresJson(tally.result, tally.peak_live_bytes);
  json["runs"] = tally.runs;
  json["held_over_live"] = tally.result.failure ? Json() : Json(tally.held_over_live);
  json["latency"] = {{"allocations", latencies.calls()},
                     {"median_ns", latencies.Quantile(0.5).count()},
                     {"p99_ns", latencies.Quantile(0.99).count()},
                     {"worst_ns", latencies.worst().count()}};
  return json;
}

Json WorkloadJson(const Gpu& gpu, const StressEnding& ending) {
  const StressTest& test = ending.test;
  const Description& workload = test.description();
  Json json = {
      {"workload", workload.name}, {"steps", workload.steps}, {"threads", workload.threads}};
  json.update(SettingsJson(gpu, test.options(), !test.failure()));
  json.update(TallyJson(test.tally()));
  if (test.without_remap().runs != 0) {
    Json& comparison = json["without_remap"] = TallyJson(test.without_remap());
    comparison["runs_out_of_memory"] = test.misfits_without_remap();
  }
  if (test.failure()) json["failure"] = FailureJson(ending);
  return json;
}

}  // namespace

std::string ReplayJson(const Outcome& outcome) { return Dump(FileJson(outcome)); }

std::string ReportJson(const Story& story) {
  Json json = FileJson(story.outcome);
  Json& cures = json["cures"] = Json::array();
  for (const Cure& cure : story.cures) {
    cures.push_back({{"text", cure.text}, {"command", cure.command}});
  }
  return Dump(json);
}

std::string FitJson(const Outcome& outcome) {
  Json json = FileJson(outcome);
  json["smallest_capacity_bytes"] =
      outcome.completed() ? Json(outcome.result.capacity_bytes) : Json();
  json["is_floor"] = !WhyOnlyAFloor(outcome.recording).empty();
  return Dump(json);
}

std::string StressJson(const Gpu& gpu, const std::vector<StressEnding>& endings, uint64_t seed) {
  Tally total;
  uint64_t steps = 0;
  Json workloads = Json::array();
  for (const StressEnding& ending : endings) {
    total.Add(ending.test.tally());
    steps = std::max(steps, ending.test.description().steps);
    workloads.push_back(WorkloadJson(gpu, ending));
  }
  const auto failed = std::ranges::find_if(
      endings, [](const StressEnding& ending) { return ending.test.failure().has_value(); });
  Json json = SettingsJson(gpu, endings.front().test.options(), failed == endings.end());
  json.update(TallyJson(total));
  if (failed != endings.end()) json["failure"] = FailureJson(*failed);
  json.update({{"seed", seed}, {"steps", steps}, {"workloads", std::move(workloads)}});
  return Dump(json);
}

}  // namespace unfrag::tool
