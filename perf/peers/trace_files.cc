#include "perf/peers/trace_files.h"

#include <filesystem>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace unfrag::tool {
namespace {

TraceFile NameTrace(const std::filesystem::path& path) {
  const std::string file = path.filename();
  absl::string_view name = file;
  for (const char* suffix : {".csv", ".csv.gz", ".pickle"}) absl::ConsumeSuffix(&name, suffix);
  return {path, std::string(name)};
}

}  // namespace

absl::StatusOr<std::vector<TraceFile>> ListTraceFiles(std::vector<std::string> paths) {
  std::error_code error;
  if (paths.empty() && std::filesystem::is_directory(UNFRAG_SAMPLE_TRACES, error)) {
    paths.emplace_back(UNFRAG_SAMPLE_TRACES);
  }
  std::vector<TraceFile> files;
  for (const std::string& path : paths) {
    if (!std::filesystem::is_directory(path, error)) {
      files.push_back(NameTrace(path));
      continue;
    }
    std::set<std::filesystem::path> found;
    for (const auto& entry : std::filesystem::directory_iterator(path, error)) {
      if (NameTrace(entry).name != entry.path().filename()) found.insert(entry);
    }
    if (found.empty()) {
      return absl::InvalidArgumentError(absl::StrCat(
          path, ": ", error ? error.message() : "no *.csv, *.csv.gz or *.pickle file is there"));
    }
    for (const auto& file : found) files.push_back(NameTrace(file));
  }
  return files;
}

}  // namespace unfrag::tool
