// Lines and cells of delimited text, with no knowledge of what they mean.

#ifndef UNFRAG_LIB_TOOL_TRACE_CSV_LINES_H_
#define UNFRAG_LIB_TOOL_TRACE_CSV_LINES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "lib/tool/trace/input.h"

namespace unfrag::tool {

// Lines end in LF, CRLF or CR.
class CsvLines {
 public:
  explicit CsvLines(Input& input) : input_(input) {}

  // Moves to the next line. False at the end, or at a limit that status() then names.
  bool Next();
  // Splits the line into trimmed, unquoted cells. False if a quote is left open.
  bool Split(char delimiter);
  // The same, but takes in further lines to close a quote.
  bool SplitRecord(char delimiter);

  absl::string_view text() const { return text_; }
  // Valid until the next call that is not const.
  const std::vector<absl::string_view>& cells() const { return cells_; }
  // Of the record's first line, from 1.
  uint32_t number() const { return number_; }
  // False if the file ended with no line break.
  bool terminated() const { return terminated_; }
  const absl::Status& status() const { return status_; }

 private:
  bool AppendLine();

  Input& input_;
  std::string text_;
  std::string unquoted_;  // What cells_ points into, if the line has quotes.
  std::vector<absl::string_view> cells_;
  uint32_t number_ = 0;
  uint32_t lines_read_ = 0;
  bool terminated_ = false;
  absl::Status status_;
};

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_TRACE_CSV_LINES_H_
