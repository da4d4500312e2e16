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

Json FailureJson(const Outcome& outcome) {
  const ReplayFailure& failure = *outcome.result.failure;
  Json json = {{"kind", kFailureKinds[static_cast<size_t>(failure.kind)]},
               {"message", failure.message}};
  if (const Trace::Row* row = outcome.failed_row()) {
    json["event"] = outcome.result.rows_done + 1;
    if (row->line != 0) json["line"] = row->line;
  }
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

Json RunJson(const Outcome& outcome) {
  const RunResult& result = outcome.result;
  const DriverCounts& driver = result.counts.driver;
  Json json = {{"device", outcome.gpu.id()},
               {"device_name", outcome.gpu.name()},
               {"completed", outcome.completed()},
               {"verify", outcome.options.verify},
               {"lag", outcome.options.lag == Lag::kNone ? "none" : "step"},
               {"capacity_bytes", result.capacity_bytes},
               {"peak_live_bytes", outcome.recording.peak_live_bytes()},
               {"peak_physical_bytes", result.counts.peak_physical_bytes},
               {"peak_overflow_bytes", result.stats.peak_overflow_bytes},
               {"overflowed_bytes", result.stats.overflowed_bytes},
               {"host_waits", result.counts.host_waits},
               {"stream_waits", result.stats.stream_waits},
               {"remapped_bytes", result.stats.remapped_bytes},
               {"driver",
                {{"create", driver.create},
                 {"map", driver.map},
                 {"access", driver.access},
                 {"unmap", driver.unmap},
                 {"release", driver.release}}}};
  if (!outcome.completed()) json["failure"] = FailureJson(outcome);
  return json;
}

Json FileJson(const Outcome& outcome) {
  const Recording& recording = outcome.recording;
  Json json = RunJson(outcome);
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

// Adds `run` to `total`: the most of each level, and the sum of each count.
void Accumulate(const Json& run, Json& total) {
  const auto add = [](const Json& from, Json& to) {
    to = to.get<uint64_t>() + from.get<uint64_t>();
  };
  for (const char* key :
       {"capacity_bytes", "peak_live_bytes", "peak_physical_bytes", "peak_overflow_bytes"}) {
    total[key] = std::max(total[key], run[key]);
  }
  for (const char* key : {"host_waits", "stream_waits", "remapped_bytes", "overflowed_bytes"})
    add(run[key], total[key]);
  for (const auto& call : run["driver"].items()) add(call.value(), total["driver"][call.key()]);
  if (run.contains("failure") && !total.contains("failure")) {
    total["completed"] = false;
    total["failure"] = run["failure"];
  }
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

std::string StressJson(const std::vector<Outcome>& outcomes, uint64_t seed, uint64_t steps) {
  Json total = RunJson(outcomes.front());
  Json workloads = Json::array();
  for (const Outcome& outcome : outcomes) {
    Json run = {{"workload", outcome.recording.name}};
    run.update(RunJson(outcome));
    if (!workloads.empty()) Accumulate(run, total);
    workloads.push_back(std::move(run));
  }
  total["seed"] = seed;
  total["steps"] = steps;
  total["workloads"] = std::move(workloads);
  return Dump(total);
}

}  // namespace unfrag::tool
