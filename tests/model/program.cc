#include "tests/model/program.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace unfrag::model {
namespace {

struct FieldText {
  const char* prefix;
  uint64_t Operation::*member;
  uint64_t end;
};

constexpr std::array<FieldText, 6> kFieldTexts = {{
    {"block=", &Operation::block, kBlockSlots},
    {"stream=", &Operation::stream, kStreamSlots},
    {"pool=", &Operation::pool, kPoolSlots},
    {"bytes=", &Operation::bytes, uint64_t{1} << 40},
    {"value=", &Operation::value, 256},
    {"nth=", &Operation::nth, 1 << 20},
}};

bool ParseField(absl::string_view word, Operation& operation) {
  for (const auto& [prefix, member, end] : kFieldTexts) {
    if (absl::ConsumePrefix(&word, prefix)) {
      return absl::SimpleAtoi(word, &(operation.*member)) && operation.*member < end;
    }
  }
  return false;
}

bool ParseLine(const std::vector<std::string>& words, Program& program) {
  const std::string& name = words.front();
  if (name == "machine" || name == "options") {
    (name == "machine" ? program.machine : program.options).assign(words.begin() + 1, words.end());
    return true;
  }
  for (const auto& [text, member] : Program::kSwitches) {
    if (name == text) return program.*member = words.size() == 1;
  }
  const auto& all = Operation::kTraits;
  const auto* traits = std::find_if(all.begin(), all.end(), [&](auto t) { return t.name == name; });
  if (traits == all.end()) return false;
  Operation& operation = program.operations.emplace_back();
  operation.kind = static_cast<Operation::Kind>(traits - all.begin());
  return std::all_of(words.begin() + 1, words.end(),
                     [&](const std::string& word) { return ParseField(word, operation); });
}

}  // namespace

std::string ToText(const Program& program) {
  std::string text = "machine";
  for (const std::string& setting : program.machine) absl::StrAppend(&text, " ", setting);
  text += "\noptions";
  for (const std::string& option : program.options) absl::StrAppend(&text, " ", option);
  text += "\n";
  for (const auto& [name, member] : Program::kSwitches) {
    if (program.*member) absl::StrAppend(&text, name, "\n");
  }
  for (const Operation& operation : program.operations) {
    text += Operation::kTraits[operation.kind].name;
    for (const FieldText& field : kFieldTexts) {
      const uint64_t value = operation.*field.member;
      if (value != 0) absl::StrAppend(&text, " ", field.prefix, value);
    }
    text += "\n";
  }
  return text;
}

absl::StatusOr<Program> ParseProgram(const std::string& text) {
  Program program;
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    if (absl::StartsWith(line, "#")) continue;
    if (!ParseLine(absl::StrSplit(line, ' ', absl::SkipWhitespace()), program)) {
      return absl::InvalidArgumentError(absl::StrCat("cannot read \"", line, "\""));
    }
  }
  return program;
}

}  // namespace unfrag::model
