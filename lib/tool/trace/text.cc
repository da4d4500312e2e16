#include "lib/tool/trace/text.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace unfrag::tool {
namespace {

bool IsDigits(absl::string_view text) {
  return !text.empty() && std::all_of(text.begin(), text.end(), absl::ascii_isdigit);
}

absl::StatusOr<uint64_t> ParseDigits(absl::string_view digits, int base) {
  uint64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value, base);
  if (stop != end || error == std::errc::invalid_argument) {
    return absl::InvalidArgumentError("is not a whole number");
  }
  if (error != std::errc()) return absl::InvalidArgumentError("does not fit in 64 bits");
  return value;
}

// Empty unless `text` has an exponent. "1.024E+03" has every digit; "1.2E+09" does not.
std::optional<absl::StatusOr<uint64_t>> ParseScientific(absl::string_view text) {
  const size_t e = text.find_first_not_of("0123456789.,");
  int exponent = 0;
  if (e == 0 || e == absl::string_view::npos || absl::ascii_tolower(text[e]) != 'e' ||
      !absl::SimpleAtoi(text.substr(e + 1), &exponent)) {
    return std::nullopt;
  }
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(text.substr(0, e), absl::MaxSplits(absl::ByAnyChar(".,"), 1));
  const auto [whole, fraction] = parts;
  if (exponent > static_cast<int>(fraction.size())) {
    return absl::InvalidArgumentError(
        "has lost digits, probably to a spreadsheet; use the original file, or save the column "
        "formatted as a whole number");
  }
  if (exponent < 0 || fraction.find_first_not_of('0', exponent) != absl::string_view::npos) {
    return absl::InvalidArgumentError("is not a whole number");
  }
  return ParseDigits(absl::StrCat(whole, fraction.substr(0, exponent)), 10);
}

// Three zeros stay: they may be thousands.
absl::string_view WithoutZeroFraction(absl::string_view text) {
  const size_t point = text.find_last_not_of('0');
  if (point == absl::string_view::npos || (text[point] != '.' && text[point] != ',')) return text;
  const bool only_one = text.find(text[point]) == point;
  return only_one && text.size() - point != 4 ? text.substr(0, point) : text;
}

absl::StatusOr<uint64_t> ParseGrouped(absl::string_view text, bool decimal_comma) {
  const std::string plain =
      absl::StrReplaceAll(text, {{"\u00A0", " "}, {"\u202F", " "}, {"\xA0", " "}, {"\u2019", "'"}});
  const size_t first = plain.find_first_of(",. '_");
  if (first == std::string::npos) return ParseDigits(plain, 10);

  const char separator = plain[first];
  const std::vector<absl::string_view> groups = absl::StrSplit(plain, separator);
  const auto is_three = [](absl::string_view group) { return group.size() == 3; };
  if (first == 0 || first > 3 || !std::all_of(groups.begin() + 1, groups.end(), is_three)) {
    return absl::InvalidArgumentError("is not a whole number");
  }
  if (groups.size() == 2 && (separator == '.' || (separator == ',' && decimal_comma))) {
    return absl::InvalidArgumentError(
        "is ambiguous: the mark may group thousands or start a fraction; write digits only");
  }
  return ParseDigits(absl::StrJoin(groups, ""), 10);
}

}  // namespace

absl::StatusOr<uint64_t> ParseWholeNumber(absl::string_view text, bool decimal_comma) {
  if (IsDigits(text)) return ParseDigits(text, 10);
  if (text.empty()) return absl::InvalidArgumentError("is missing");
  if (absl::StartsWithIgnoreCase(text, "0x")) return ParseDigits(text.substr(2), 16);
  if (text.front() == '-') return absl::InvalidArgumentError("is negative");
  if (auto number = ParseScientific(text)) return *std::move(number);
  return ParseGrouped(WithoutZeroFraction(absl::StripPrefix(text, "+")), decimal_comma);
}

std::string Printable(absl::string_view text, size_t most_bytes) {
  std::string result(text.substr(0, most_bytes));
  std::replace_if(result.begin(), result.end(), absl::ascii_iscntrl, ' ');
  if (text.size() > most_bytes) result += "...";
  return result;
}

std::string Quoted(absl::string_view text) { return absl::StrCat("\"", Printable(text, 40), "\""); }

}  // namespace unfrag::tool
