#include "perf/peers/output.h"

#include <functional>
#include <nlohmann/json.hpp>

#include "lib/tool/cli/table.h"
#include "lib/tool/replay/outcome.h"

namespace unfrag::tool {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kOutOfMemory = "OOM";

// Empty if the entrant has none, or never ran.
std::string VersionOf(size_t entrant, const std::vector<Comparison>& comparisons) {
  for (const Comparison& comparison : comparisons) {
    if (const auto& standing = comparison.standings[entrant]; standing.ok()) {
      return standing->roomy.version.c_str();
    }
  }
  return "";
}

struct Measure {
  const char* title;
  std::function<std::string(const Standing&, uint64_t live_bytes)> cell;
  bool counts_driver_calls = false;
};

std::string DriverTimeText(const Trial& trial) {
  return absl::StrFormat("%.0f", ModelledDriverMilliseconds(trial.driver));
}

std::vector<Measure> ListMeasures() {
  const auto held = [](Trial Standing::*which) {
    return [which](const Standing& standing, uint64_t live) {
      const Trial& trial = standing.*which;
      return trial.completed ? FormatExcess(trial.peak_physical_bytes, live) : kOutOfMemory;
    };
  };
  const auto when_tight = [](std::string (*cell)(const Trial&)) {
    return [cell](const Standing& standing, uint64_t) {
      return standing.tight.completed ? cell(standing.tight) : kOutOfMemory;
    };
  };
  return {
      {"Peak memory held beyond the peak live bytes, with room", held(&Standing::roomy)},
      {"The same when the host runs ahead", held(&Standing::lagging)},
      {"Modelled driver time then, ms",
       [](const Standing& standing, uint64_t) {
         return standing.lagging.completed ? DriverTimeText(standing.lagging) : kOutOfMemory;
       },
       true},
      {"Smallest device that completes the trace, beyond the peak live bytes",
       [](const Standing& standing, uint64_t live) {
         const std::optional<uint64_t> bytes = standing.smallest_capacity_bytes;
         return bytes ? FormatExcess(*bytes, live) : kOutOfMemory;
       }},
      {"With 3% to spare and the host ahead",
       when_tight([](const Trial&) { return std::string("completes"); })},
      {"Host waits there",
       when_tight([](const Trial& trial) { return FormatCount(trial.host_waits); }), true},
      {"Stream waits there",
       when_tight([](const Trial& trial) { return FormatCount(trial.stream_waits); }), true},
      {"Modelled driver time there, ms", when_tight(DriverTimeText), true},
  };
}

std::string MeasureText(const Measure& measure, const Lineup& lineup,
                        const std::vector<Comparison>& comparisons) {
  TableRows rows = {{""}};
  for (const Comparison& comparison : comparisons) rows.push_back({comparison.trace_name});
  for (size_t i = 0; i < lineup.entrants.size(); ++i) {
    // The waits and the work within cudaMalloc and cudaFree cannot be counted.
    if (measure.counts_driver_calls && !lineup.entrants[i].maps_handles) continue;
    auto row = rows.begin();
    row->push_back(lineup.entrants[i].name);
    for (const Comparison& comparison : comparisons) {
      const absl::StatusOr<Standing>& standing = comparison.standings[i];
      (++row)->push_back(standing.ok() ? measure.cell(*standing, comparison.peak_live_bytes)
                                       : "error");
    }
  }
  return absl::StrCat("\n", measure.title, "\n", FormatTable(rows));
}

Json TrialJson(const Trial& trial, bool with_counts) {
  Json json = {{"completed", trial.completed},
               {"capacity_bytes", trial.capacity_bytes},
               {"peak_physical_bytes", trial.peak_physical_bytes}};
  if (!with_counts) return json;
  const DriverCounts& driver = trial.driver;
  json["host_waits"] = trial.host_waits;
  json["stream_waits"] = trial.stream_waits;
  json["driver"] = Json::parse(ToJson(Stats{.driver = driver}))["driver"];
  json["modelled_driver_ms"] = ModelledDriverMilliseconds(driver);
  return json;
}

Json StandingJson(const absl::StatusOr<Standing>& standing, bool with_counts) {
  if (!standing.ok()) return {{"error", std::string(standing.status().message())}};
  const std::optional<uint64_t> smallest = standing->smallest_capacity_bytes;
  return {{"roomy", TrialJson(standing->roomy, with_counts)},
          {"lagging", TrialJson(standing->lagging, with_counts)},
          {"tight", TrialJson(standing->tight, with_counts)},
          {"smallest_capacity_bytes", smallest ? Json(*smallest) : Json()}};
}

}  // namespace

std::string ComparisonText(const Lineup& lineup, const std::vector<Comparison>& comparisons) {
  TableRows legend;
  for (size_t i = 0; i < lineup.entrants.size(); ++i) {
    const Entrant& entrant = lineup.entrants[i];
    legend.push_back(
        {entrant.name, absl::StrCat(entrant.description, " ", VersionOf(i, comparisons))});
  }
  for (const auto& [name, reason] : lineup.absentees) legend.push_back({name, reason});
  std::string text = absl::StrCat("Allocators, on: ", lineup.device.name.c_str(), "\n",
                                  FormatTable(legend, /*left_columns=*/2));
  for (const Measure& measure : ListMeasures()) {
    if (measure.counts_driver_calls && !lineup.device.simulated) continue;
    text += MeasureText(measure, lineup, comparisons);
  }
  return text;
}

std::string ComparisonJson(const Lineup& lineup, const std::vector<Comparison>& comparisons) {
  Json json = {{"device", lineup.device.id.c_str()},
               {"device_name", lineup.device.name.c_str()},
               {"versions", Json::object()},
               {"left_out", Json::object()}};
  for (size_t i = 0; i < lineup.entrants.size(); ++i) {
    const std::string version = VersionOf(i, comparisons);
    if (!version.empty()) json["versions"][lineup.entrants[i].name] = version;
  }
  for (const auto& [name, reason] : lineup.absentees) json["left_out"][name] = reason;
  for (const Comparison& comparison : comparisons) {
    Json& trace = json["traces"].emplace_back(Json{{"name", comparison.trace_name},
                                                   {"peak_live_bytes", comparison.peak_live_bytes},
                                                   {"allocations", comparison.allocations},
                                                   {"streams", comparison.streams}});
    for (size_t i = 0; i < lineup.entrants.size(); ++i) {
      const Entrant& entrant = lineup.entrants[i];
      trace["allocators"][entrant.name] =
          StandingJson(comparison.standings[i], lineup.device.simulated && entrant.maps_handles);
    }
  }
  // A file's name need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace unfrag::tool
