#include "lib/tool/trace/recording.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "lib/core/base/status.h"
#include "lib/tool/trace/csv_trace.h"
#include "lib/tool/trace/input_limits.h"
#include "lib/tool/trace/snapshots.h"

namespace unfrag::tool {
namespace {

absl::Status InFile(const std::string& name, absl::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat(name, ": ", cause));
}

// Empty unless the start of the file shows a format that people bring by mistake.
absl::string_view AdviceOnOtherFormat(absl::string_view start) {
  constexpr std::array<std::pair<absl::string_view, absl::string_view>, 6> kAdvice = {{
      {"PK\x03\x04", "this is a zip archive or a workbook; unzip it, or save it as CSV"},
      {"\xD0\xCF\x11\xE0", "this is a workbook; save it as CSV"},
      {"\x28\xB5\x2F\xFD", "this is a zstd file; unpack it first"},
      {"\xFD\x37zXZ", "this is an xz file; unpack it first"},
      {"BZh9", "this is a bzip2 file; unpack it first"},
      {"\x1F\x8B", "this was gzipped twice; unpack it first"},
  }};
  for (const auto& [signature, advice] : kAdvice) {
    if (absl::StartsWith(start, signature)) return advice;
  }
  return {};
}

// The profiler's memory timelines, raw or not, are lists of lists of numbers.
bool IsFromTheProfiler(absl::string_view start) {
  const size_t first = start.find_first_not_of("[ \t\r\n");
  if (first != absl::string_view::npos && std::ranges::count(start.substr(0, first), '[') == 2) {
    return start[first] == '-' || absl::ascii_isdigit(start[first]);
  }
  return absl::StrContains(start, "\"traceEvents\"");
}

// A title above a CSV header may start with a bracket too.
bool LooksLikeJson(absl::string_view start) {
  start = absl::StripLeadingAsciiWhitespace(start);
  if (!absl::StartsWith(start, "[")) return absl::StartsWith(start, "{");
  return absl::StripLeadingAsciiWhitespace(start.substr(1)).find_first_of("{[]") == 0;
}

absl::StatusOr<Recording> ReadSnapshot(Input& input, bool pickle, const ReadOptions& options) {
  Document document;
  UNFRAG_TRY(pickle ? ParsePickle(input, document) : ParseJson(input, document));
  if (document.Text(document.Find(document.root, "format")) == "unfrag-snapshot") {
    return ReadUnfragSnapshot(document);
  }
  return ReadTorchSnapshot(document, options);
}

absl::StatusOr<Recording> ReadContent(Input& input, const std::string& name,
                                      const ReadOptions& options) {
  const absl::string_view start = input.Peek();
  if (const auto advice = AdviceOnOtherFormat(start); !advice.empty()) return InFile(name, advice);
  const bool pickle = absl::StartsWith(start, "\x80");
  if (!pickle && !LooksLikeJson(start)) return ReadCsvTrace(input, name);

  if (!pickle && IsFromTheProfiler(start)) {
    return InFile(
        name,
        "this is a timeline from the PyTorch profiler, not a memory snapshot. To get one, "
        "call torch.cuda.memory._record_memory_history() at the start of the program, "
        "and torch.cuda.memory._dump_snapshot(\"snapshot.pickle\") later");
  }
  absl::StatusOr<Recording> snapshot = ReadSnapshot(input, pickle, options);
  if (!snapshot.ok()) return InFile(name, snapshot.status().message());
  for (std::string& warning : snapshot->warnings) warning = absl::StrCat(name, ": ", warning);
  return snapshot;
}

}  // namespace

absl::StatusOr<Recording> ReadRecording(std::istream& file, const std::string& name,
                                        const ReadOptions& options) {
  Input input(file);
  absl::StatusOr<Recording> recording = ReadContent(input, name, options);
  // The readers see a failed input as one that ends early, and its own error says more.
  if (!input.status().ok()) return InFile(name, input.status().message());
  if (!recording.ok()) return recording;
  if (options.device && !recording->torch) {
    return InFile(name, "only a PyTorch snapshot has devices to choose from");
  }
  recording->name = name;
  return recording;
}

absl::StatusOr<Recording> ReadRecording(const std::string& path, const ReadOptions& options) {
  if (path == "-") return ReadRecording(std::cin, "standard input", options);
  std::ifstream file(path, std::ios::binary);
  if (!file) return InFile(path, std::strerror(errno));

  std::error_code error;
  if (std::filesystem::is_directory(path, error)) return InFile(path, "this is a folder");
  const uint64_t bytes = std::filesystem::file_size(path, error);  // A pipe has none.
  if (!error && bytes > kMaxInputBytes) return InFile(path, TooLargeError().message());
  return ReadRecording(file, path, options);
}

}  // namespace unfrag::tool
