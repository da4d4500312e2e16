#include "perf/trace/recording.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "perf/trace/csv_trace.h"
#include "perf/trace/input.h"

namespace unfrag::perf {

absl::StatusOr<Recording> ReadRecording(std::istream& file, const std::string& name,
                                        const ReadOptions&) {
  Input input(file);
  absl::StatusOr<Recording> recording = ReadCsvTrace(input, name);
  if (!input.status().ok()) {
    return absl::InvalidArgumentError(absl::StrCat(name, ": ", input.status().message()));
  }
  if (recording.ok()) recording->name = name;
  return recording;
}

absl::StatusOr<Recording> ReadRecording(const std::string& path, const ReadOptions& options) {
  if (path == "-") return ReadRecording(std::cin, "standard input", options);
  std::ifstream file(path, std::ios::binary);
  if (!file) return absl::InvalidArgumentError(absl::StrCat(path, ": ", std::strerror(errno)));
  return ReadRecording(file, path, options);
}

}  // namespace unfrag::perf
