// Sizes and fractions as people type and read them.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "unfrag/options.h"

namespace unfrag {

absl::StatusOr<uint64_t> ParseSize(const std::string& text) {
  const auto refuse = [&](const char* why) {
    return absl::InvalidArgumentError(absl::StrCat("\"", text, "\" is not a size: ", why));
  };
  constexpr const char* kHint = "write it as 24GiB, 512 MB or a whole number of bytes";
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  const size_t digits = std::min(lower.find_first_not_of("0123456789."), lower.size());
  const std::string number = lower.substr(0, digits);
  absl::string_view unit = absl::StripAsciiWhitespace(absl::string_view(lower).substr(digits));

  size_t shift = 0;
  const size_t prefix = unit.empty() ? std::string::npos : std::string("kmgt").find(unit.front());
  if (prefix != std::string::npos) {
    shift = 10 * (prefix + 1);
    unit.remove_prefix(1);
    absl::ConsumePrefix(&unit, "i");
  }
  if (!unit.empty() && unit != "b" && (shift != 0 || unit != "bytes")) return refuse(kHint);

  uint64_t whole = 0;
  if (absl::SimpleAtoi(number, &whole) && whole <= kUnlimited >> shift) return whole << shift;
  double value = 0;
  if (!absl::SimpleAtod(number, &value)) return refuse(kHint);
  value = std::ldexp(value, static_cast<int>(shift));
  if (value >= std::ldexp(1.0, 64)) return refuse("it does not fit in 64 bits");
  if (shift == 0) return refuse(kHint);
  return static_cast<uint64_t>(value);
}

absl::StatusOr<double> ParseFraction(const std::string& text) {
  absl::string_view number = absl::StripAsciiWhitespace(text);
  const bool percent = absl::ConsumeSuffix(&number, "%");
  double value = 0;
  if (!absl::SimpleAtod(number, &value) || !std::isfinite(value) || value < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", text, "\" is not a fraction: write it as 15% or 0.15"));
  }
  if (!percent && value >= 1) {
    return absl::InvalidArgumentError(
        absl::StrFormat("\"%s\" is ambiguous: write %g%% or %g%%", text, value, 100 * value));
  }
  return percent ? value / 100 : value;
}

std::string FormatSize(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const int power = static_cast<int>(std::bit_width(bytes) - 1) / 10;
  return absl::StrFormat("%.2f %s", std::ldexp(bytes, -10 * power), kUnits[power - 1]);
}

}  // namespace unfrag
