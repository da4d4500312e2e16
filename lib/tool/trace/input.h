#ifndef UNFRAG_LIB_TOOL_TRACE_INPUT_H_
#define UNFRAG_LIB_TOOL_TRACE_INPUT_H_

#include <iconv.h>

#include <cstdint>
#include <istream>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

struct z_stream_s;

namespace unfrag::tool {

// The content of a file, a piece at a time: unpacked if it is gzip, as UTF-8 if it is UTF-16, and
// without a byte-order mark. It ends early at an error or a limit, so check status() at the end.
class Input {
 public:
  explicit Input(std::istream& file);
  ~Input();

  // The next bytes; empty at the end. The first call gives enough to recognise the format.
  absl::string_view Peek() {
    if (unread_.empty()) Refill();
    return unread_;
  }
  // Passes over bytes that Peek has shown.
  void Skip(size_t bytes) { unread_.remove_prefix(bytes); }

  uint64_t offset() const { return given_bytes_ - unread_.size(); }
  const absl::Status& status() const { return status_; }
  // Whether the gzip stream broke off. Known once the last piece has been shown.
  bool truncated() const { return truncated_; }

 private:
  void Refill();
  void ReadPiece(std::string& piece);
  void InflatePiece();
  void ReadByteOrderMark();
  void ConvertFromUtf16();

  std::istream& file_;
  std::unique_ptr<z_stream_s> gzip_;  // Null for a plain file.
  std::string packed_;
  std::string piece_;
  absl::string_view unread_;                                             // The rest of piece_.
  std::unique_ptr<void, int (*)(iconv_t)> utf16_{nullptr, iconv_close};  // Null for other files.
  std::string unconverted_;  // The start of a character that the end of a piece split.
  uint64_t file_bytes_ = 0;
  uint64_t given_bytes_ = 0;
  bool between_members_ = false;
  bool truncated_ = false;
  absl::Status status_;
};

absl::Status TooLargeError();

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_TRACE_INPUT_H_
