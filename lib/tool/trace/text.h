// Text from a file, on its way into a number or a message.

#ifndef UNFRAG_LIB_TOOL_TRACE_TEXT_H_
#define UNFRAG_LIB_TOOL_TRACE_TEXT_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace unfrag::tool {

// Reads "1048576", and its exact spellings by other programs: "0x100000", "1,048,576",
// "1 048 576", "1048576.0". The error completes a sentence that starts with the text.
// "1,024" is ambiguous if `decimal_comma` says that the file may write fractions that way.
absl::StatusOr<uint64_t> ParseWholeNumber(absl::string_view text, bool decimal_comma);

// At most about `most_bytes` of `text`, with no character that would command a terminal.
std::string Printable(absl::string_view text, size_t most_bytes);

// A short, printable `text` in quotes.
std::string Quoted(absl::string_view text);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_TRACE_TEXT_H_
