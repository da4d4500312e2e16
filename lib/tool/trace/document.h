// Plain data, as a pickle or a JSON file holds it: numbers, strings, lists and dictionaries.

#ifndef UNFRAG_LIB_TOOL_TRACE_DOCUMENT_H_
#define UNFRAG_LIB_TOOL_TRACE_DOCUMENT_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "lib/tool/trace/input.h"

namespace unfrag::tool {

// Values are four-byte handles into flat tables. So a snapshot takes about as much memory as its
// file, and neither sharing, cycles nor depth can make anything recurse.
class Document {
 public:
  // kOther is what no snapshot needs: a fraction, or a number below zero or beyond 64 bits.
  enum class Kind : uint32_t { kNull, kOther, kSmallNumber, kNumber, kString, kList, kDictionary };
  struct Value {
    Value() : Value(Kind::kNull, 0) {}
    Value(Kind its_kind, uint32_t its_index) : kind(its_kind), index(its_index) {}
    static Value Other() { return {Kind::kOther, 0}; }

    Kind kind : 3;
    uint32_t index : 29;  // Tells one container from another.

    bool is_list() const { return kind == Kind::kList; }
    bool is_dictionary() const { return kind == Kind::kDictionary; }
    bool is_null() const { return kind == Kind::kNull; }
  };
  static constexpr size_t kKeptStringBytes = 1024;

  // --- Building. After a limit is passed, status() says so and the rest means nothing. ---

  Value AddNumber(uint64_t number);
  Value AddString(absl::string_view text);  // Keeps the first kKeptStringBytes.
  // `offset` is how much of the file has been read.
  Value AddContainer(Kind kind, uint64_t offset);
  // A dictionary's items are key, value, key, value.
  void Append(Value container, absl::Span<const Value> items);
  const absl::Status& status() const { return status_; }
  Value root;

  // --- Reading. A value of another kind reads as absent or empty. ---

  std::optional<uint64_t> Number(Value value) const;
  absl::string_view Text(Value value) const;
  absl::Span<const Value> List(Value value) const;
  Value Find(Value dictionary, absl::string_view key) const;
  // An error names the key. Without a `fallback`, the key must be there.
  absl::StatusOr<uint64_t> NumberAt(Value dictionary, absl::string_view key,
                                    std::optional<uint64_t> fallback = std::nullopt) const;
  // The list under a key that must be there. A pickle can name one long list many times over, which
  // would take quadratic time; this fails once the lists add up to far more than the file holds.
  absl::StatusOr<absl::Span<const Value>> ListAt(Value dictionary, absl::string_view key) const;
  absl::StatusOr<absl::Span<const Value>> Visit(Value list, absl::string_view name) const;

 private:
  Value Handle(Kind kind, size_t index);

  std::deque<uint64_t> numbers_;
  std::string characters_;
  std::deque<uint64_t> string_ends_;
  std::deque<std::vector<Value>> containers_;
  std::deque<uint8_t> depths_;  // Of containers_.
  uint64_t items_ = 0;
  mutable uint64_t visited_items_ = 0;
  absl::Status status_;
};

absl::Status TooDeepError();

// Reads protocols 2 to 5. Opcodes that import, call or build objects are refused: there is no code
// here that could run them.
absl::Status ParsePickle(Input& input, Document& document);
absl::Status ParseJson(Input& input, Document& document);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_TRACE_DOCUMENT_H_
