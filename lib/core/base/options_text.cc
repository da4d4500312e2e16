// Options as people type them.

#include <array>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "lib/core/base/status.h"
#include "unfrag/options.h"

namespace unfrag {
namespace {

absl::Status NotA(const std::string& text, const char* expected) {
  return absl::InvalidArgumentError(absl::StrCat("\"", text, "\" is not ", expected));
}

absl::StatusOr<uint64_t> ParseLimit(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(text);
  return word == "none" || word == "unlimited" ? kUnlimited : ParseSize(text);
}

absl::StatusOr<uint64_t> ParseChunk(const std::string& text) {
  return absl::AsciiStrToLower(text) == "auto" ? kAutomaticChunkBytes : ParseSize(text);
}

absl::StatusOr<double> ParseWaitSlack(const std::string& text) {
  const absl::StatusOr<uint64_t> limit = ParseLimit(text);
  return limit.ok() && *limit == kUnlimited ? Options().wait_slack : ParseFraction(text);
}

absl::StatusOr<bool> ParseSwitch(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(text);
  bool value = word == "on";
  if (value || word == "off" || absl::SimpleAtob(word, &value)) return value;
  return NotA(text, "on or off");
}

template <typename Integer>
absl::StatusOr<Integer> ParseCount(const std::string& text) {
  Integer value = 0;
  if (absl::SimpleAtoi(text, &value) && text.front() != '-') return value;
  return NotA(text, "a whole number");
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

struct Setting {
  const char* name;
  absl::Status (*set)(const std::string&, Options&);
};

constexpr std::array kSettings = {
    Setting{"budget", SetOption<&Options::budget_bytes, ParseLimit>},
    Setting{"chunk", SetOption<&Options::chunk_bytes, ParseChunk>},
    Setting{"device", SetOption<&Options::device, ParseCount<int>>},
    Setting{"driver", SetOption<&Options::driver_path, ParsePath>},
    Setting{"headroom", SetOption<&Options::headroom_bytes, ParseSize>},
    Setting{"history", SetOption<&Options::history_events, ParseCount<uint64_t>>},
    Setting{"overflow", SetOption<&Options::overflow_bytes, ParseSize>},
    Setting{"placement_cache", SetOption<&Options::placement_cache, ParseSwitch>},
    Setting{"release_threshold", SetOption<&Options::release_threshold_bytes, ParseLimit>},
    Setting{"remap", SetOption<&Options::remap, ParseSwitch>},
    Setting{"reuse", SetOption<&Options::reuse, ParseReuse>},
    Setting{"slack", SetOption<&Options::slack, ParseFraction>},
    Setting{"stream_waits", SetOption<&Options::stream_waits, ParseSwitch>},
    Setting{"trace", SetOption<&Options::trace_path, ParsePath>},
    Setting{"wait_slack", SetOption<&Options::wait_slack, ParseWaitSlack>},
};

absl::Status ApplySetting(absl::string_view item, Options& options) {
  const std::vector<absl::string_view> parts = absl::StrSplit(item, absl::MaxSplits('=', 1));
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
