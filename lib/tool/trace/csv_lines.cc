#include "lib/tool/trace/csv_lines.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "lib/tool/trace/input_limits.h"

namespace unfrag::tool {
namespace {

absl::string_view TrimCell(absl::string_view cell) {
  constexpr absl::string_view kNoBreakSpace = "\u00A0";
  cell = absl::StripAsciiWhitespace(cell);
  return absl::StripSuffix(absl::StripPrefix(cell, kNoBreakSpace), kNoBreakSpace);
}

// Moves the inside of the quotes that start `text` to `cell`. False if they do not close.
bool ConsumeQuoted(absl::string_view& text, std::string& cell) {
  do {
    const size_t close = text.find('"', 1);
    if (close == absl::string_view::npos) return false;
    const bool doubled = absl::StartsWith(text.substr(close + 1), "\"");
    cell.append(text.data() + 1, doubled ? close : close - 1);
    text.remove_prefix(close + 1);
  } while (absl::StartsWith(text, "\""));
  return true;
}

}  // namespace

bool CsvLines::Next() {
  text_.clear();
  number_ = lines_read_ + 1;
  return AppendLine();
}

bool CsvLines::AppendLine() {
  if (input_.Peek().empty()) return false;
  if (++lines_read_ > kMaxRows) {
    status_ = absl::InvalidArgumentError(absl::StrFormat("over the limit of %d lines", kMaxRows));
    return false;
  }
  terminated_ = false;
  for (absl::string_view piece; !terminated_ && !(piece = input_.Peek()).empty();) {
    const size_t length =
        std::find_if(piece.begin(), piece.end(), [](char c) { return c == '\n' || c == '\r'; }) -
        piece.begin();
    text_.append(piece.data(), length);
    if (text_.size() > kMaxLineBytes) {
      status_ = absl::InvalidArgumentError(
          absl::StrFormat("this row is longer than the limit of %d MiB", kMaxLineBytes >> 20));
      return false;
    }
    terminated_ = length < piece.size();
    input_.Skip(terminated_ ? length + 1 : length);
    if (terminated_ && piece[length] == '\r' && absl::StartsWith(input_.Peek(), "\n")) {
      input_.Skip(1);
    }
  }
  return true;
}

bool CsvLines::Split(char delimiter) {
  cells_.clear();
  unquoted_.clear();
  unquoted_.reserve(text_.size());  // So that earlier cells stay valid.
  for (absl::string_view rest = text_;;) {
    while (absl::ConsumePrefix(&rest, " ")) {
    }
    const size_t start = unquoted_.size();
    const bool quoted = absl::StartsWith(rest, "\"");
    if (quoted && !ConsumeQuoted(rest, unquoted_)) return false;

    const size_t end = std::find(rest.begin(), rest.end(), delimiter) - rest.begin();
    if (quoted) unquoted_.append(rest.data(), end);
    cells_.push_back(
        TrimCell(quoted ? absl::string_view(unquoted_).substr(start) : rest.substr(0, end)));
    if (end == rest.size()) return true;
    rest.remove_prefix(end + 1);
  }
}

bool CsvLines::SplitRecord(char delimiter) {
  // Each added line splits the record afresh, so their number is bounded to keep the time linear.
  constexpr int kMostLines = 100;
  for (int lines = 1; !Split(delimiter); ++lines) {
    if (lines == kMostLines || input_.Peek().empty()) return false;
    text_.push_back('\n');
    if (!AppendLine()) return false;
  }
  return true;
}

}  // namespace unfrag::tool
