#include "lib/tool/trace/csv_trace.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "lib/core/base/status.h"
#include "lib/tool/trace/csv_lines.h"
#include "lib/tool/trace/text.h"

namespace unfrag::tool {
namespace {

constexpr uint64_t kTraceVersion = 1;
constexpr uint32_t kMostLinesAboveHeader = 10'000;
constexpr size_t kMostDescriptionLines = 4;

enum Column { kOpColumn, kIdColumn, kBytesColumn, kStreamColumn };
constexpr std::array<absl::string_view, 4> kColumnNames = {"op", "id", "bytes", "stream"};
constexpr std::array<absl::string_view, 4> kOpNames = {"alloc", "use", "free", "step"};

std::optional<size_t> FindName(const std::array<absl::string_view, 4>& names,
                               absl::string_view text) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (absl::EqualsIgnoreCase(names[i], text)) return i;
  }
  return std::nullopt;
}

bool HasText(absl::string_view cell) { return !cell.empty(); }

// Takes `before`, a number, " bytes" and `after` off the start of `text`, or leaves it as it is.
std::optional<uint64_t> ConsumeBytes(absl::string_view& text, absl::string_view before,
                                     absl::string_view after = "") {
  absl::string_view rest = text;
  if (!absl::ConsumePrefix(&rest, before)) return std::nullopt;
  const absl::string_view digits = rest.substr(0, rest.find(' '));
  rest.remove_prefix(digits.size());
  uint64_t bytes = 0;
  if (!absl::SimpleAtoi(digits, &bytes) || !absl::ConsumePrefix(&rest, " bytes") ||
      !absl::ConsumePrefix(&rest, after)) {
    return std::nullopt;
  }
  text = rest;
  return bytes;
}

class CsvTraceReader {
 public:
  explicit CsvTraceReader(Input& input) : input_(input), lines_(input) {}

  absl::StatusOr<Recording> Read(const std::string& name) {
    absl::Status status = ReadPreamble();
    if (status.ok() && lines_.status().ok() && width_ == 0) {
      return absl::InvalidArgumentError(absl::StrCat(
          name, input_.offset() == 0
                    ? ": the file is empty"
                    : ":1: expected the header \"op,id,bytes,stream\", or a memory snapshot"));
    }
    while (status.ok() && lines_.Next()) status = ReadRow();
    if (!lines_.status().ok()) status = lines_.status();
    if (!status.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(name, ":", lines_.number(), ": ", status.message()));
    }
    if (cut_line_ != 0 || input_.truncated()) {
      recording_.warnings.push_back(
          absl::StrCat(name, ":", cut_line_ != 0 ? cut_line_ : lines_.number(),
                       ": the trace is cut short here; using the rows before the cut"));
    }
    if (doubtful_line_ != 0) {
      recording_.warnings.push_back(absl::StrCat(
          name, ":", doubtful_line_,
          ": the last row has no line break, so its stream may lack a digit; using it"));
    }
    recording_.trace = std::move(builder_).Finish();
    recording_.refusals = JudgeRefusals(std::move(refusals_), recording_.trace);
    return std::move(recording_);
  }

 private:
  // Reads titles and comments, up to and including the header.
  absl::Status ReadPreamble() {
    while (lines_.Next() && lines_.number() <= kMostLinesAboveHeader) {
      for (const char delimiter : {',', ';', '\t', '|'}) {
        delimiter_ = delimiter;
        if (!lines_.Split(delimiter)) continue;
        UNFRAG_ASSIGN(const bool found, ReadHeader());
        if (found) return absl::OkStatus();
      }
      UNFRAG_TRY(ReadTitle());
    }
    return lines_.status();
  }

  // False if the line is not meant as a header.
  absl::StatusOr<bool> ReadHeader() {
    const auto& cells = lines_.cells();
    std::array<size_t, 4> counts = {};
    std::array<size_t, 4> columns = {};
    for (size_t i = 0; i < cells.size(); ++i) {
      if (const auto column = FindName(kColumnNames, cells[i])) {
        ++counts[*column];
        columns[*column] = i;
      }
    }
    if (IsComment() || std::count(counts.begin(), counts.end(), 0) > 2) return false;
    for (size_t i = 0; i < counts.size(); ++i) {
      if (counts[i] == 1) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("the header has ", counts[i] == 0 ? "no" : "more than one", " column \"",
                       kColumnNames[i], "\"; it needs op, id, bytes and stream"));
    }
    columns_ = columns;
    width_ = cells.size();
    return true;
  }

  // A spreadsheet quotes a comment and pads it with empty cells.
  absl::string_view CommentText() const {
    constexpr absl::string_view kPadding = "\"#,;|\t ";
    absl::string_view text = lines_.text();
    text.remove_prefix(std::min(text.find_first_not_of(kPadding), text.size()));
    return text.substr(0, text.find_last_not_of(kPadding) + 1);
  }

  // What came after version 1 is recorded in comments, which older readers pass over.
  absl::Status ReadComment() {
    const std::string text = absl::AsciiStrToLower(CommentText());
    absl::string_view rest = text;
    if (const auto bytes = ConsumeBytes(rest, "trim: keep ")) {
      builder_.Trim(*bytes, lines_.number());
    } else if (const auto capacity = ConsumeBytes(rest, "capacity: ")) {
      if (rest.empty() && !refusals_.empty()) refusals_.back().capacity_bytes = capacity;
    } else if (const auto request = ConsumeBytes(rest, "out of memory: ", " were refused")) {
      return AddRefusal(*request, rest);
    } else if (!lines_.terminated() && recorded_ &&
               (absl::StartsWith(text, "out of memory") || absl::StartsWith(text, "trim: "))) {
      cut_line_ = lines_.number();
    }
    return absl::OkStatus();
  }

  // The first release did not say on which stream.
  absl::Status AddRefusal(uint64_t bytes, absl::string_view rest) {
    uint64_t number = 0;
    if (!absl::ConsumePrefix(&rest, " on stream ") || !absl::SimpleAtoi(rest, &number)) number = 0;
    UNFRAG_ASSIGN(const uint32_t stream, builder_.Stream(number));
    refusals_.push_back({builder_.trace().rows.size(),
                         {.bytes = bytes, .stream = stream, .line = lines_.number()},
                         builder_.live_bytes()});
    return absl::OkStatus();
  }

  absl::Status ReadTitle() {
    const absl::string_view text = CommentText();
    if (absl::StartsWithIgnoreCase(text, "unfrag trace")) {
      const size_t word = absl::AsciiStrToLower(text).find("version");
      if (word != std::string::npos) return ReadVersion(text.substr(word + sizeof("version") - 1));
    }
    if (HasText(text) && !absl::StartsWithIgnoreCase(text, "sep=") &&
        recording_.description.size() < kMostDescriptionLines) {
      recording_.description.push_back(Printable(text, 500));
    }
    return absl::OkStatus();
  }

  absl::Status ReadVersion(absl::string_view text) {
    text = absl::StripLeadingAsciiWhitespace(text);
    text = text.substr(0, text.find_first_of("\",;|\t "));
    uint64_t version = 0;
    recorded_ = true;
    if (absl::SimpleAtoi(text, &version) && version == kTraceVersion) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat("this trace has version ", Quoted(text),
                                                   ", but this tool reads version ", kTraceVersion,
                                                   "; open it with a newer unfrag"));
  }

  bool IsComment() const {
    const absl::string_view text = absl::StripLeadingAsciiWhitespace(lines_.text());
    return absl::StartsWith(absl::StripPrefix(text, "\""), "#");
  }

  absl::string_view Cell(Column column) const {
    const size_t index = columns_[column];
    return index < lines_.cells().size() ? lines_.cells()[index] : absl::string_view();
  }

  absl::Status ReadRow() {
    if (IsComment()) return ReadComment();
    const bool closed = lines_.SplitRecord(delimiter_);
    const auto& cells = lines_.cells();
    if (closed && std::none_of(cells.begin(), cells.end(), HasText)) return absl::OkStatus();
    if (!closed && (lines_.terminated() || absl::StrContains(lines_.text(), "\n"))) {
      return absl::InvalidArgumentError("a quote opens here and does not close");
    }

    std::optional<Trace::Op> op;
    if (const auto index = FindName(kOpNames, Cell(kOpColumn))) op = static_cast<Trace::Op>(*index);
    if (!closed || (!lines_.terminated() && MayBeCut(op))) {
      cut_line_ = lines_.number();
      return absl::OkStatus();
    }
    if (!op) return ReadOtherRow();
    if (cells.size() < width_) omits_empty_cells_ = true;
    if (cells.size() > width_ &&
        std::any_of(cells.begin() + static_cast<ptrdiff_t>(width_), cells.end(), HasText)) {
      return absl::InvalidArgumentError(
          absl::StrCat("this row has ", cells.size(), " cells, but the header has ", width_));
    }
    if (recorded_ && !lines_.terminated() && StreamMayLackDigits(*op)) {
      doubtful_line_ = lines_.number();
    }
    return Apply(*op);
  }

  // Editors, too, end files with no line break, so the last row stands unless it gives cause.
  bool MayBeCut(std::optional<Trace::Op> op) const {
    const auto& cells = lines_.cells();
    if (op == Trace::Op::kStep) return false;
    const bool is_free = op == Trace::Op::kFree;
    if (recorded_ || input_.truncated()) {
      if (!op || cells.size() < width_) return true;
      if (is_free) return HasText(cells.back());
      return input_.truncated() || columns_[kStreamColumn] + 1 != width_ || !HasText(cells.back());
    }
    if (cells.size() < width_) return !is_free || !omits_empty_cells_;
    const size_t last_needed =
        std::max(columns_[kStreamColumn], op == Trace::Op::kAlloc ? columns_[kBytesColumn] : 0);
    return !is_free && last_needed + 1 == width_ && !HasText(cells[last_needed]);
  }

  // The recorder numbers streams in the order of their first use.
  bool StreamMayLackDigits(Trace::Op op) const {
    if (op != Trace::Op::kAlloc && op != Trace::Op::kUse) return false;
    const auto goes_on = [digits = Cell(kStreamColumn)](uint64_t stream) {
      const std::string number = absl::StrCat(stream);
      return number != digits && absl::StartsWith(number, digits);
    };
    const std::vector<uint64_t>& streams = builder_.trace().streams;
    return goes_on(streams.size()) || std::ranges::any_of(streams, goes_on);
  }

  // A header may repeat, and moving columns about moves the start of a comment.
  absl::Status ReadOtherRow() {
    const absl::string_view first =
        *std::find_if(lines_.cells().begin(), lines_.cells().end(), HasText);
    if (absl::StartsWith(first, "#")) return ReadComment();
    if (first == "\x1A") return absl::OkStatus();
    UNFRAG_ASSIGN(const bool header, ReadHeader());
    if (header) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("op ", Quoted(Cell(kOpColumn)), " is not alloc, use, free or step"));
  }

  absl::StatusOr<uint64_t> Number(Column column) const {
    const absl::StatusOr<uint64_t> number = ParseWholeNumber(Cell(column), delimiter_ != ',');
    if (number.ok()) return *number;
    return absl::InvalidArgumentError(absl::StrCat(kColumnNames[column], " ", Quoted(Cell(column)),
                                                   " ", number.status().message()));
  }

  absl::StatusOr<uint32_t> StreamOfRow() {
    UNFRAG_ASSIGN(const uint64_t number, Number(kStreamColumn));
    return builder_.Stream(number);
  }

  // An id is a number or a name. Names count as frames, and have a range of keys of their own.
  using Id = std::pair<bool, uint64_t>;
  absl::StatusOr<Id> IdOfRow() {
    const absl::string_view text = Cell(kIdColumn);
    if (text.find_first_not_of("0123456789.,+-eE '_\u00A0\u202F") != absl::string_view::npos ||
        (HasText(text) && absl::ascii_isalpha(text.front()))) {
      return Id(true, builder_.Frame(std::string(text)));
    }
    UNFRAG_ASSIGN(const uint64_t number, Number(kIdColumn));
    return Id(false, number);
  }

  absl::Status Apply(Trace::Op op) {
    const uint32_t line = lines_.number();
    if (op == Trace::Op::kStep) {
      builder_.Step(line);
      return absl::OkStatus();
    }
    UNFRAG_ASSIGN(const Id id, IdOfRow());
    if (op == Trace::Op::kAlloc) return Allocate(id);

    const auto block = live_.find(id);
    if (block == live_.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat(kOpNames[static_cast<size_t>(op)], " of id ", Quoted(Cell(kIdColumn)),
                       ", which was never allocated or is already freed"));
    }
    if (op == Trace::Op::kUse) {
      UNFRAG_ASSIGN(const uint32_t stream, StreamOfRow());
      builder_.Use(block->second, stream, line);
    } else {
      builder_.Free(block->second, line);
      live_.erase(block);
    }
    return absl::OkStatus();
  }

  absl::Status Allocate(Id id) {
    Trace::Block block = {.line = lines_.number()};
    UNFRAG_ASSIGN(block.bytes, Number(kBytesColumn));
    UNFRAG_ASSIGN(block.stream, StreamOfRow());
    if (id.first) block.stack = builder_.Stack({builder_.Frame(Printable(Cell(kIdColumn), 200))});
    const auto [entry, added] = live_.try_emplace(id, 0);
    if (!added) {
      return absl::InvalidArgumentError(absl::StrCat("id ", Quoted(Cell(kIdColumn)),
                                                     " is still live from line ",
                                                     builder_.trace().blocks[entry->second].line));
    }
    entry->second = builder_.Alloc(block);
    return absl::OkStatus();
  }

  Input& input_;
  CsvLines lines_;
  Recording recording_;
  TraceBuilder builder_;
  absl::flat_hash_map<Id, uint32_t> live_;
  std::vector<Refusal> refusals_;

  char delimiter_ = ',';
  std::array<size_t, 4> columns_ = {};
  size_t width_ = 0;       // Cells in the header.
  bool recorded_ = false;  // By the library, which ends every row with a line break.
  bool omits_empty_cells_ = false;
  uint32_t cut_line_ = 0;
  uint32_t doubtful_line_ = 0;
};

}  // namespace

absl::StatusOr<Recording> ReadCsvTrace(Input& input, const std::string& name) {
  return CsvTraceReader(input).Read(name);
}

}  // namespace unfrag::tool
