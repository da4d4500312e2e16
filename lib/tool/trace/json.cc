#include <istream>
#include <nlohmann/json.hpp>

#include "lib/tool/trace/document.h"
#include "lib/tool/trace/input_limits.h"
#include "lib/tool/trace/text.h"

namespace unfrag::tool {
namespace {

class InputBuffer : public std::streambuf {
 public:
  explicit InputBuffer(Input& input) : input_(input) {}

 private:
  int_type underflow() override {
    const absl::string_view piece = input_.Peek();
    if (piece.empty()) return traits_type::eof();
    input_.Skip(piece.size());
    char* begin = const_cast<char*>(piece.data());  // Only ever read.
    setg(begin, begin, begin + piece.size());
    return traits_type::to_int_type(*begin);
  }

  Input& input_;
};

class DocumentFiller final : public nlohmann::json_sax<nlohmann::json> {
 public:
  DocumentFiller(const Input& input, Document& document) : input_(input), document_(document) {}

  bool null() override { return Add({}); }
  bool boolean(bool value) override { return number_unsigned(value ? 1 : 0); }
  bool number_unsigned(number_unsigned_t value) override { return Add(document_.AddNumber(value)); }
  bool number_integer(number_integer_t) override {
    return Add(Document::Value::Other());
  }  // Negative.
  bool number_float(number_float_t value, const string_t& text) override {
    const auto whole = ParseWholeNumber(text, /*decimal_comma=*/false);
    const bool exact = whole.ok() && static_cast<number_float_t>(*whole) == value;
    return exact ? number_unsigned(*whole) : Add(Document::Value::Other());
  }
  bool string(string_t& text) override { return Add(document_.AddString(text)); }
  bool key(string_t& text) override { return string(text); }
  bool binary(binary_t&) override { return Add(Document::Value::Other()); }
  bool start_object(size_t) override { return Open(Kind::kDictionary); }
  bool start_array(size_t) override { return Open(Kind::kList); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override {
    const absl::string_view text = error.what();  // Starts with a code in brackets.
    status_ = absl::InvalidArgumentError("JSON " + Printable(text.substr(text.find(' ') + 1), 200));
    return false;
  }

  absl::Status status() const { return status_.ok() ? document_.status() : status_; }

 private:
  using Kind = Document::Kind;

  bool Add(Document::Value value) {
    if (open_.empty()) {
      document_.root = value;
    } else {
      document_.Append(open_.back(), {value});
    }
    return document_.status().ok();
  }

  bool Open(Kind kind) {
    open_.push_back(document_.AddContainer(kind, input_.offset()));
    if (open_.size() > kMaxNesting) status_ = TooDeepError();
    return status().ok();
  }

  bool Close() {
    const Document::Value container = open_.back();
    open_.pop_back();
    return Add(container);
  }

  const Input& input_;
  Document& document_;
  std::vector<Document::Value> open_;
  absl::Status status_;
};

}  // namespace

absl::Status ParseJson(Input& input, Document& document) {
  InputBuffer buffer(input);
  std::istream stream(&buffer);
  DocumentFiller filler(input, document);
  nlohmann::json::sax_parse(stream, &filler);
  return filler.status();
}

}  // namespace unfrag::tool
