#include "lib/tool/cli/flags.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "lib/core/base/status.h"
#include "lib/tool/trace/text.h"

namespace unfrag::tool {
namespace {

template <typename T>
absl::StatusOr<T> ForFlag(const char* flag, absl::StatusOr<T> parsed) {
  if (parsed.ok()) return parsed;
  return absl::InvalidArgumentError(absl::StrCat(flag, ": ", parsed.status().message()));
}

}  // namespace

absl::StatusOr<RunOptions> ToRunOptions(const Flags& flags) {
  RunOptions options = {.verify = flags.verify};
  UNFRAG_ASSIGN(options.allocator, ForFlag("--options", ParseOptions(flags.options)));
  if (options.allocator.device != 0 || !options.allocator.driver_path.empty()) {
    return absl::InvalidArgumentError(
        "--options: choose the device with --device, and the driver with UNFRAG_DRIVER");
  }
  if (flags.slack) {
    UNFRAG_ASSIGN(options.allocator.slack, ForFlag("--slack", ParseFraction(*flags.slack)));
  }
  if (flags.capacity) {
    UNFRAG_ASSIGN(options.capacity_bytes, ForFlag("--capacity", ParseSize(*flags.capacity)));
  }
  if (absl::EqualsIgnoreCase(flags.lag, "none")) {
    options.lag = Lag::kNone;
  } else if (!absl::EqualsIgnoreCase(flags.lag, "step")) {
    return absl::InvalidArgumentError(
        absl::StrCat("--lag: ", Quoted(flags.lag), " is not none or step"));
  }
  return options;
}

absl::StatusOr<uint64_t> ParseCountFlag(const char* flag, const std::string& text) {
  const absl::StatusOr<uint64_t> count = ParseWholeNumber(text, /*decimal_comma=*/false);
  if (count.ok()) return *count;
  return absl::InvalidArgumentError(
      absl::StrCat(flag, ": ", Quoted(text), " is not a whole number from 0 up"));
}

}  // namespace unfrag::tool
