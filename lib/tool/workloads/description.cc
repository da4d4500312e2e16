#include "lib/tool/workloads/description.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/core/base/status.h"
#include "lib/tool/trace/csv_lines.h"
#include "lib/tool/trace/input_limits.h"
#include "lib/tool/trace/text.h"
#include "lib/tool/trace/trace.h"
#include "unfrag/options.h"

namespace unfrag::tool {
namespace {

constexpr uint64_t kMostThreads = 64;
constexpr uint64_t kMostStreamsOfAThread = 256;
constexpr uint32_t kMostDescriptionLines = 1000;

template <typename... Parts>
absl::Status Mistake(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// The text on either side of the first separator, trimmed. The second is empty if there is none.
template <typename Separator>
std::pair<std::string, std::string> SplitOnce(absl::string_view text, const Separator& separator) {
  std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits(separator, 1));
  absl::StripAsciiWhitespace(&parts.first);
  absl::StripAsciiWhitespace(&parts.second);
  return parts;
}

bool IsName(absl::string_view text) {
  return !text.empty() && absl::ascii_isalpha(text.front()) &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

absl::StatusOr<Draw> ParseDraw(absl::string_view text) {
  constexpr std::array<absl::string_view, 4> kDistributions = {"uniform", "log", "long-tail",
                                                               "powers-of-two"};
  const auto [range, distribution] = SplitOnce(text, ':');
  const auto [least, most] = SplitOnce(range, "..");
  Draw draw;
  UNFRAG_ASSIGN(draw.least, ParseSize(Printable(least, 40)));
  UNFRAG_ASSIGN(draw.most, ParseSize(Printable(least == range ? least : most, 40)));
  if (draw.least > draw.most) return Mistake("the range ", Quoted(range), " runs backwards");
  if (draw.most > Description::kMostTensorBytes) {
    return Mistake(Quoted(range), " is over the limit of 1 TiB");
  }
  if (distribution.empty()) return draw;

  const auto* found = std::ranges::find(kDistributions, absl::AsciiStrToLower(distribution));
  if (found == kDistributions.end()) {
    return Mistake("there is no distribution ", Quoted(distribution), ": choose from ",
                   absl::StrJoin(kDistributions, ", "));
  }
  draw.distribution = static_cast<Draw::Distribution>(found - kDistributions.begin());
  const bool doubles = draw.distribution == Draw::Distribution::kLog ||
                       draw.distribution == Draw::Distribution::kPowersOfTwo;
  if (doubles && draw.least == 0) return Mistake("a ", *found, " range cannot start at 0");
  return draw;
}

absl::StatusOr<Product> ParseProduct(absl::string_view text) {
  Product product;
  for (absl::string_view factor : absl::StrSplit(text, '*')) {
    factor = absl::StripAsciiWhitespace(factor);
    if (IsName(factor)) {
      product.emplace_back(std::string(factor));
      continue;
    }
    UNFRAG_ASSIGN(const Draw draw, ParseDraw(factor));
    product.emplace_back(draw);
  }
  return product;
}

absl::Status SetLife(const std::string& text, TensorGroup& group) {
  constexpr std::array<absl::string_view, 3> kLives = {"brief", "step", "run"};
  const auto* found = std::ranges::find(kLives, absl::AsciiStrToLower(text));
  group.life = static_cast<TensorGroup::Life>(found - kLives.begin());
  if (group.life != TensorGroup::Life::kSteps) return absl::OkStatus();
  if (IsName(text)) {
    return Mistake("life ", Quoted(text), " is not brief, step, run or a number of steps");
  }
  UNFRAG_ASSIGN(group.steps, ParseDraw(text));
  return absl::OkStatus();
}

absl::Status AddTensors(const std::string& text, Description& description) {
  TensorGroup group;
  for (const absl::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const auto [key, value] = SplitOnce(item, '=');
    if (key == "size") {
      UNFRAG_ASSIGN(group.bytes, ParseProduct(value));
    } else if (key == "count") {
      UNFRAG_ASSIGN(group.count, ParseProduct(value));
    } else if (key == "life") {
      UNFRAG_TRY(SetLife(value, group));
    } else {
      return Mistake(Quoted(key), " is not size=, count= or life=");
    }
  }
  if (group.bytes.empty()) return Mistake("give a size, as in size=1MiB..64MiB");
  description.tensors.push_back(std::move(group));
  return absl::OkStatus();
}

absl::Status SetDimension(const std::string& text, Description& description) {
  const auto [name, range] = SplitOnce(text, '=');
  if (!IsName(name) || range.empty()) {
    return Mistake(Quoted(text), " is not a name and a range, as in batch=1..8");
  }
  UNFRAG_ASSIGN(description.dimensions[name], ParseDraw(range));
  return absl::OkStatus();
}

template <uint64_t Description::*kField, uint64_t kLeast = 0, uint64_t kMost = UINT64_MAX>
absl::Status SetCount(const std::string& text, Description& description) {
  const absl::StatusOr<uint64_t> count = ParseWholeNumber(text, /*decimal_comma=*/false);
  if (!count.ok() || *count < kLeast || *count > kMost) {
    return Mistake(Quoted(text), " is not a whole number from ", kLeast,
                   kMost == UINT64_MAX ? " up" : absl::StrCat(" to ", kMost));
  }
  description.*kField = *count;
  return absl::OkStatus();
}

absl::Status SetShared(const std::string& text, Description& description) {
  UNFRAG_ASSIGN(description.shared, ParseFraction(Printable(text, 40)));
  return description.shared <= 1 ? absl::OkStatus() : Mistake(Quoted(text), " is over 100%");
}

absl::Status SetFill(const std::string& text, Description& description) {
  UNFRAG_ASSIGN(description.fill, ParseFraction(Printable(text, 40)));
  if (description.fill >= 0.01 && description.fill <= 10) return absl::OkStatus();
  return Mistake(Quoted(text), " is not from 1% to 1000%");
}

// The largest value that it can take.
absl::StatusOr<uint64_t> Most(const Product& product, const Description& description) {
  uint64_t most = 1;
  for (const auto& factor : product) {
    const std::string* name = std::get_if<std::string>(&factor);
    if (name != nullptr && !description.dimensions.contains(*name)) {
      return Mistake("there is no dimension ", Quoted(*name), ": give its range with dim");
    }
    const Draw& draw = name != nullptr ? description.dimensions.at(*name) : std::get<Draw>(factor);
    most = Saturated(absl::uint128(most) * draw.most);
  }
  return most;
}

absl::Status ReadSettings(CsvLines& lines, Description& description) {
  while (lines.Next()) {
    if (lines.number() > kMostDescriptionLines) {
      return Mistake("over the limit of ", kMostDescriptionLines, " lines");
    }
    const std::string line = SplitOnce(lines.text(), '#').first;
    if (line.empty()) continue;
    const auto [setting, value] = SplitOnce(absl::StripPrefix(line, "--"), absl::ByAnyChar(" \t="));
    UNFRAG_TRY(description.Set(setting, value));
  }
  return lines.status();
}

}  // namespace

std::span<const Setting> Settings() {
  static constexpr Setting kSettings[] = {
      {"tensor", "size=1MiB..64MiB,count=64,life=step",
       "Adds tensors to each step; life is brief, step, run or a range of steps", AddTensors},
      {"dim", "tokens=64..4096:long-tail",
       "A number drawn once in each step, for sizes such as tokens*8KiB. Any range may be uniform, "
       "log, long-tail or powers-of-two",
       SetDimension},
      {"streams", "N", "Spreads the tensors over this many streams (default: 1)",
       SetCount<&Description::streams, 1, kMostStreamsOfAThread>},
      {"shared", "20%", "The tensors that a second stream reads (default: 0%)", SetShared},
      {"threads", "N", "Runs this many copies at once, with other shapes (default: 1)",
       SetCount<&Description::threads, 1, kMostThreads>},
      {"fill", "95%", "The peak live bytes, as a share of the capacity (default: about 80%)",
       SetFill},
      {"steps", "N", "Steps in a run (default: 30)", SetCount<&Description::steps>},
      {"trim-every", "N", "Empties the cache after every N steps (default: never)",
       SetCount<&Description::trim_every>},
  };
  return kSettings;
}

absl::Status Description::Set(absl::string_view setting, const std::string& value) {
  std::vector<absl::string_view> names;
  for (const Setting& known : Settings()) {
    if (absl::EqualsIgnoreCase(setting, known.name)) return known.apply(value, *this);
    names.emplace_back(known.name);
  }
  return Mistake("there is no setting ", Quoted(setting), ": choose from ",
                 absl::StrJoin(names, ", "));
}

absl::Status Description::Check() const {
  if (built_in) {
    if (tensors.empty() && dimensions.empty() && streams == 1 && shared == 0) {
      return absl::OkStatus();
    }
    return Mistake(
        "it is built in, so tensor, dim, streams and shared do not apply; they are for "
        "a workload that you describe");
  }
  if (tensors.empty()) return Mistake("it has no tensors: add some with tensor");
  if (shared > 0 && streams == 1) return Mistake("shared needs two streams or more");
  absl::uint128 rows = 0;
  for (const TensorGroup& group : tensors) {
    UNFRAG_ASSIGN(const uint64_t bytes, Most(group.bytes, *this));
    if (bytes > kMostTensorBytes) return Mistake("a tensor can be over the limit of 1 TiB");
    UNFRAG_ASSIGN(const uint64_t count, Most(group.count, *this));
    const uint64_t times = group.life == TensorGroup::Life::kRun ? 1 : steps;
    rows += Saturated(absl::uint128(count) * times);
  }
  if (rows * threads <= kMaxRows / 3) return absl::OkStatus();
  return Mistake("a run can make more than the limit of ", kMaxRows / 3,
                 " tensors; lower the counts or the steps, and repeat it with --seconds");
}

absl::StatusOr<Description> ReadDescription(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return Mistake(path, ": ", std::strerror(errno));
  Input input(file);
  CsvLines lines(input);
  Description description = {.name = std::filesystem::path(path).stem().string()};
  const absl::Status status = ReadSettings(lines, description);
  if (!input.status().ok()) return Mistake(path, ": ", input.status().message());
  if (!status.ok()) return Mistake(path, ":", lines.number(), ": ", status.message());
  return description;
}

}  // namespace unfrag::tool
