#include "lib/tool/trace/document.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lib/tool/trace/input_limits.h"

namespace unfrag::tool {
namespace {

constexpr size_t kHandleCount = size_t{1} << 29;
// Bounds the time of a lookup. No dictionary that is looked into comes near it.
constexpr size_t kMostKeysSearched = 128;
// An empty container takes one byte of a pickle and 25 of memory. Snapshots have one in 30 bytes.
constexpr uint64_t kLeastBytesPerContainer = 6;
constexpr uint64_t kContainerAllowance = 1 << 16;

}  // namespace

Document::Value Document::Handle(Kind kind, size_t index) {
  if (index < kHandleCount) return {kind, static_cast<uint32_t>(index)};
  status_ = absl::InvalidArgumentError(absl::StrCat("over the limit of ", kHandleCount, " values"));
  return {};
}

Document::Value Document::AddNumber(uint64_t number) {
  if (number < kHandleCount) return Handle(Kind::kSmallNumber, number);
  numbers_.push_back(number);
  return Handle(Kind::kNumber, numbers_.size() - 1);
}

Document::Value Document::AddString(absl::string_view text) {
  characters_.append(text.data(), std::min(text.size(), kKeptStringBytes));
  string_ends_.push_back(characters_.size());
  return Handle(Kind::kString, string_ends_.size() - 1);
}

Document::Value Document::AddContainer(Kind kind, uint64_t offset) {
  if (containers_.size() > kContainerAllowance + offset / kLeastBytesPerContainer) {
    status_ = absl::InvalidArgumentError(
        "nearly nothing but empty or nested containers, which no snapshot is");
  }
  containers_.emplace_back();
  depths_.push_back(1);
  return Handle(kind, containers_.size() - 1);
}

void Document::Append(Value container, absl::Span<const Value> items) {
  if (!status_.ok()) return;
  uint8_t& depth = depths_[container.index];
  for (const Value item : items) {
    if (!item.is_list() && !item.is_dictionary()) continue;
    depth = std::max<uint8_t>(depth, depths_[item.index] + 1);
    if (depth > kMaxNesting) {
      status_ = TooDeepError();
      return;
    }
  }
  std::vector<Value>& held = containers_[container.index];
  held.insert(held.end(), items.begin(), items.end());
  items_ += items.size();
}

std::optional<uint64_t> Document::Number(Value value) const {
  if (value.kind == Kind::kSmallNumber) return uint64_t{value.index};
  if (value.kind == Kind::kNumber) return numbers_[value.index];
  return std::nullopt;
}

absl::string_view Document::Text(Value value) const {
  if (value.kind != Kind::kString) return {};
  const uint64_t begin = value.index == 0 ? 0 : string_ends_[value.index - 1];
  return {characters_.data() + begin, string_ends_[value.index] - begin};
}

absl::Span<const Document::Value> Document::List(Value value) const {
  if (!value.is_list()) return {};
  return containers_[value.index];
}

Document::Value Document::Find(Value dictionary, absl::string_view key) const {
  if (!dictionary.is_dictionary()) return {};
  const std::vector<Value>& items = containers_[dictionary.index];
  for (size_t i = 0; i + 1 < std::min(items.size(), 2 * kMostKeysSearched); i += 2) {
    if (Text(items[i]) == key) return items[i + 1];
  }
  return {};
}

absl::StatusOr<uint64_t> Document::NumberAt(Value dictionary, absl::string_view key,
                                            std::optional<uint64_t> fallback) const {
  const Value value = Find(dictionary, key);
  if (const std::optional<uint64_t> number = value.is_null() ? fallback : Number(value)) {
    return *number;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "\"", key, value.is_null() ? "\" is missing" : "\" is not a whole number from 0 to 2^64"));
}

absl::StatusOr<absl::Span<const Document::Value>> Document::ListAt(Value dictionary,
                                                                   absl::string_view key) const {
  return Visit(Find(dictionary, key), key);
}

absl::StatusOr<absl::Span<const Document::Value>> Document::Visit(Value list,
                                                                  absl::string_view name) const {
  if (!list.is_list()) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", name, list.is_null() ? "\" is missing" : "\" is not a list"));
  }
  visited_items_ += List(list).size();
  if (visited_items_ <= 4 * items_) return List(list);
  return absl::InvalidArgumentError(
      absl::StrCat("one \"", name, "\" list stands in many places, as in no real snapshot"));
}

absl::Status TooDeepError() {
  return absl::InvalidArgumentError(
      absl::StrCat("nested deeper than the limit of ", kMaxNesting, " levels"));
}

}  // namespace unfrag::tool
