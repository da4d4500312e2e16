// `unfrag doctor`. docs/gpu.md lists the JSON keys.

#include "lib/tool/doctor/doctor.h"

#include <algorithm>
#include <array>
#include <functional>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/core/base/status.h"
#include "lib/tool/cli/commands.h"
#include "lib/tool/cli/table.h"

namespace unfrag::tool {
namespace {

const char* RoleName(Probe::Role role) {
  return std::array{"needed", "assumed", "feature"}[static_cast<size_t>(role)];
}

const char* AnswerName(const Finding& finding) {
  return std::array{"yes", "no", "untested"}[static_cast<size_t>(finding.answer)];
}

std::string ProbesText(const std::vector<ProbeResult>& probes) {
  const bool compared = probes.front().simulator.has_value();
  TableRows rows = {{"Rule", "Claim", "Role", "Driver"}};
  if (compared) rows.back().emplace_back("Simulator");
  for (const ProbeResult& result : probes) {
    rows.push_back({absl::StrCat(result.probe->rule), result.probe->claim,
                    RoleName(result.probe->role), AnswerName(result.driver)});
    if (compared) rows.back().emplace_back(AnswerName(*result.simulator));
    const char* flag = result.Fails() ? "FAILS " : result.Disagrees() ? "DIFFERS " : "";
    if (result.probe->simulator_is_stricter) flag = "(either is right) ";
    rows.back().push_back(flag + result.driver.detail);
  }
  return FormatTable(rows, rows.back().size());
}

std::string TimingsText(const Gpu& gpu, const absl::StatusOr<std::vector<CallTiming>>& timings) {
  if (!timings.ok()) return absl::StrCat("No timings: ", timings.status().message(), "\n");
  TableRows rows = {{"Call", "Chunk", "Idle", "Beside a kernel", "Worst then"}};
  const auto cell = [](double microseconds) { return absl::StrFormat("%.1f", microseconds); };
  for (const CallTiming& timing : *timings) {
    rows.push_back({timing.call, timing.chunk_bytes > 0 ? FormatSize(timing.chunk_bytes) : "",
                    cell(timing.idle_median_us), cell(timing.busy_median_us),
                    cell(timing.busy_worst_us)});
  }
  return absl::StrCat("Microseconds per call, median of ", kTimedCalls,
                      gpu.simulator() != nullptr ? " (the simulator's own time, not a GPU's)" : "",
                      ":\n", FormatTable(rows));
}

ptrdiff_t Count(const std::vector<ProbeResult>& probes, bool (ProbeResult::*counts)() const) {
  return std::count_if(probes.begin(), probes.end(), std::mem_fn(counts));
}

std::string VerdictText(const Gpu& gpu, const Diagnosis& diagnosis) {
  std::string text = absl::StrCat("unfrag ", diagnosis.Works() ? "works" : "does NOT work", " on ",
                                  gpu.simulator() != nullptr ? "the " : "", gpu.name(), ".\n");
  if (!diagnosis.allocator.ok()) {
    absl::StrAppend(&text, "The allocator failed: ", diagnosis.allocator.message(), "\n");
  }
  const std::vector<ProbeResult>& probes = diagnosis.probes;
  if (const auto failed = Count(probes, &ProbeResult::Fails)) {
    absl::StrAppend(&text, "Claims that it needs and that fail: ", failed, ".\n");
  }
  if (probes.front().simulator) {
    absl::StrAppend(&text, "Claims on which the driver and the simulator differ: ",
                    Count(probes, &ProbeResult::Disagrees) +
                        Count(diagnosis.host_chunks, &ProbeResult::Disagrees),
                    ".\n");
  } else if (gpu.simulator() != nullptr) {
    text += "That says nothing about a real GPU: run it on one, with --device 0.\n";
  }
  return text;
}

nlohmann::ordered_json FindingJson(const Finding& finding) {
  return {{"answer", AnswerName(finding)}, {"detail", finding.detail}};
}

nlohmann::ordered_json ProbesJson(const std::vector<ProbeResult>& probes) {
  nlohmann::ordered_json json;
  for (const ProbeResult& result : probes) {
    json.push_back({{"rule", result.probe->rule},
                    {"claim", result.probe->claim},
                    {"role", RoleName(result.probe->role)},
                    {"fails", result.Fails()},
                    {"differs", result.Disagrees()},
                    {"driver", FindingJson(result.driver)}});
    if (result.simulator) json.back()["simulator"] = FindingJson(*result.simulator);
  }
  return json;
}

std::string DoctorJson(const Gpu& gpu, const Diagnosis& diagnosis) {
  nlohmann::ordered_json json = {
      {"device", gpu.id()}, {"device_name", gpu.name()}, {"completed", diagnosis.Works()}};
  if (!diagnosis.allocator.ok())
    json["allocator_error"] = std::string(diagnosis.allocator.message());
  json["probes"] = ProbesJson(diagnosis.probes);
  json["host_chunk_probes"] = ProbesJson(diagnosis.host_chunks);
  if (!diagnosis.timings.ok()) {
    json["timings_error"] = std::string(diagnosis.timings.status().message());
  }
  for (const CallTiming& timing : diagnosis.timings.value_or(std::vector<CallTiming>())) {
    json["timings"].push_back({{"call", timing.call},
                               {"chunk_bytes", timing.chunk_bytes},
                               {"idle_median_us", timing.idle_median_us},
                               {"busy_median_us", timing.busy_median_us},
                               {"busy_worst_us", timing.busy_worst_us}});
  }
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace

absl::StatusOr<bool> DoctorCommand(const Flags& flags) {
  const GpuOpener open = [&] { return Gpu::Open(flags.device); };
  std::vector<ProbeResult> host_chunks = ProbeHostChunks(open);
  UNFRAG_ASSIGN(const std::unique_ptr<Gpu> gpu, open());
  std::unique_ptr<Gpu> simulator;
  if (gpu->simulator() == nullptr) {
    auto opened = Gpu::Open("sim");
    if (opened.ok()) {
      simulator = *std::move(opened);
    } else {
      std::cerr << "unfrag: warning: no comparison: " << opened.status().message() << "\n";
    }
  }
  const Diagnosis diagnosis = Diagnose(*gpu, simulator.get(), std::move(host_chunks));
  if (flags.json) {
    std::cout << DoctorJson(*gpu, diagnosis);
  } else {
    std::cout << "Rules of the driver contract, on " << gpu->name() << ":\n"
              << ProbesText(diagnosis.probes) << "\nHost chunks, which only overflow needs:\n"
              << ProbesText(diagnosis.host_chunks) << "\n"
              << TimingsText(*gpu, diagnosis.timings) << "\n"
              << VerdictText(*gpu, diagnosis);
  }
  return diagnosis.Works();
}

}  // namespace unfrag::tool
