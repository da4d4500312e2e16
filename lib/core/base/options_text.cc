// Options as people type them.

#include "lib/core/base/options_text.h"

#include <array>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "lib/core/base/status.h"
#include "lib/core/base/units.h"
#include "unfrag/options.h"

namespace unfrag {
namespace {

absl::Status NotA(const std::string& text, const char* expected) {
  return absl::InvalidArgumentError(absl::StrCat("\"", text, "\" is not ", expected));
}

bool IsOff(const std::string& text) { return !text.empty() && internal::MeansNone(text); }
bool IsUnlimited(const std::string& text) {
  return (IsOff(text) && text != "0") || absl::EqualsIgnoreCase(text, "unlimited");
}

absl::StatusOr<uint64_t> ParseLimit(const std::string& text) {
  return IsUnlimited(text) ? kUnlimited : ParseSize(text);
}

// Less than a chunk can hold nothing, so the unit has most likely been left out.
absl::StatusOr<uint64_t> ParseMemory(const std::string& text) {
  UNFRAG_ASSIGN(const uint64_t bytes, IsOff(text) ? 0 : ParseSize(text));
  if (bytes == 0 || bytes >= internal::MiB(2).count()) return bytes;
  return absl::InvalidArgumentError(
      absl::StrCat("\"", text, "\" is ", FormatSize(bytes),
                   ", less than one chunk of 2 MiB: give it a unit, as in 8GiB"));
}

absl::StatusOr<uint64_t> ParseChunk(const std::string& text) {
  return absl::EqualsIgnoreCase(text, "auto") ? kAutomaticChunkBytes : ParseSize(text);
}

absl::StatusOr<double> ParseSlack(const std::string& text) {
  return IsOff(text) ? 0 : ParseFraction(text);
}

absl::StatusOr<double> ParseWaitSlack(const std::string& text) {
  return IsUnlimited(text) ? Options().wait_slack : ParseFraction(text);
}

absl::StatusOr<bool> ParseSwitch(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(text);
  bool value = word == "on";
  if (value || IsOff(word) || absl::SimpleAtob(word, &value)) return value;
  return NotA(text, "on or off");
}

template <typename Integer>
absl::StatusOr<Integer> ParseCount(const std::string& text) {
  Integer value = 0;
  if (absl::SimpleAtoi(text, &value) && text.front() != '-') return value;
  return NotA(text, "a whole number");
}

absl::StatusOr<uint64_t> ParseHistory(const std::string& text) {
  return IsOff(text) ? 0 : ParseCount<uint64_t>(text);
}

absl::StatusOr<uint64_t> ParseOverflow(const std::string& text) {
  const bool on = text != "1" && ParseSwitch(text).value_or(false);
  return on || absl::EqualsIgnoreCase(text, "auto") ? kAutomaticOverflowBytes : ParseMemory(text);
}

absl::StatusOr<uint64_t> ParseBudget(const std::string& text) {
  return IsUnlimited(text) ? kUnlimited : ParseMemory(text);
}

absl::StatusOr<Reuse> ParseReuse(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "all_streams") return Reuse::kAfterAllStreams;
  if (word == "declared_streams") return Reuse::kAfterDeclaredStreams;
  if (word == "same_stream") return Reuse::kSameStream;
  return NotA(text, "all_streams, declared_streams or same_stream");
}

absl::StatusOr<std::string> ParsePath(const std::string& text) { return text; }

template <auto kField, auto kParse>
absl::Status SetOption(const std::string& text, Options& options) {
  UNFRAG_ASSIGN(options.*kField, kParse(text));
  return absl::OkStatus();
}

// A size, or a percentage of the device. Either replaces an earlier setting of the other.
template <auto kBytes, auto kFraction, auto kParse>
absl::Status SetShare(const std::string& text, Options& options) {
  options.*kBytes = Options().*kBytes;
  options.*kFraction = Options().*kFraction;
  if (!absl::EndsWith(text, "%")) return SetOption<kBytes, kParse>(text, options);
  UNFRAG_ASSIGN(options.*kFraction, ParseFraction(text));
  return options.*kFraction <= 1 ? absl::OkStatus() : NotA(text, "a part of the device");
}

struct Setting {
  const char* name;
  absl::Status (*set)(const std::string&, Options&);
};

constexpr std::array kSettings = {
    Setting{"budget", SetShare<&Options::budget_bytes, &Options::budget_fraction, ParseBudget>},
    Setting{"chunk", SetOption<&Options::chunk_bytes, ParseChunk>},
    Setting{"device", SetOption<&Options::device, ParseCount<int>>},
    Setting{"driver", SetOption<&Options::driver_path, ParsePath>},
    Setting{"headroom",
            SetShare<&Options::headroom_bytes, &Options::headroom_fraction, ParseMemory>},
    Setting{"history", SetOption<&Options::history_events, ParseHistory>},
    Setting{"overflow", SetOption<&Options::overflow_bytes, ParseOverflow>},
    Setting{"release_threshold", SetOption<&Options::release_threshold_bytes, ParseLimit>},
    Setting{"remap", SetOption<&Options::remap, ParseSwitch>},
    Setting{"reuse", SetOption<&Options::reuse, ParseReuse>},
    Setting{"slack", SetOption<&Options::slack, ParseSlack>},
    Setting{"stream_waits", SetOption<&Options::stream_waits, ParseSwitch>},
    Setting{"trace", SetOption<&Options::trace_path, ParsePath>},
    Setting{"wait_slack", SetOption<&Options::wait_slack, ParseWaitSlack>},
};

absl::Status ApplySetting(absl::string_view item, Options& options) {
  const std::vector<absl::string_view> parts =
      absl::StrSplit(item, absl::MaxSplits(absl::ByAnyChar("=:"), 1));
  const std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(parts.front()));
  for (const Setting& setting : kSettings) {
    if (name != setting.name) continue;
    absl::Status status =
        parts.size() == 2 ? setting.set(std::string(absl::StripAsciiWhitespace(parts[1])), options)
                          : absl::InvalidArgumentError("it needs = and a value");
    if (status.ok()) return status;
    return absl::InvalidArgumentError(absl::StrCat("option ", name, ": ", status.message()));
  }
  const auto append_name = [](std::string* text, const Setting& setting) { *text += setting.name; };
  return absl::InvalidArgumentError(absl::StrCat("unknown option \"", name,
                                                 "\": write name=value, with the names ",
                                                 absl::StrJoin(kSettings, ", ", append_name)));
}

}  // namespace

absl::StatusOr<Options> ParseOptions(const std::string& text, Options base) {
  for (const absl::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    UNFRAG_TRY(ApplySetting(item, base));
  }
  return base;
}

}  // namespace unfrag
