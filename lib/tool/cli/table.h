#ifndef UNFRAG_LIB_TOOL_CLI_TABLE_H_
#define UNFRAG_LIB_TOOL_CLI_TABLE_H_

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace unfrag::tool {

using TableRows = std::vector<std::vector<std::string>>;

// Indented lines of aligned ASCII cells. The first `left_columns` align left, the rest right.
inline std::string FormatTable(const TableRows& rows, size_t left_columns = 1) {
  std::vector<int> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], static_cast<int>(row[i].size()));
    }
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&line, "  %*s", i < left_columns ? -widths[i] : widths[i], row[i]);
    }
    absl::StrAppendFormat(&text, "%s\n", absl::StripTrailingAsciiWhitespace(line));
  }
  return text;
}

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_CLI_TABLE_H_
