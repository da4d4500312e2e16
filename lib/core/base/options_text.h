#ifndef UNFRAG_LIB_CORE_BASE_OPTIONS_TEXT_H_
#define UNFRAG_LIB_CORE_BASE_OPTIONS_TEXT_H_

#include <string>

#include "absl/strings/ascii.h"

namespace unfrag::internal {

// The ways in which people switch something off.
inline bool MeansNone(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(text);
  return word.empty() || word == "off" || word == "none" || word == "0" || word == "false" ||
         word == "no";
}

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_BASE_OPTIONS_TEXT_H_
