// Files that the build puts into the tool, so that it works wherever it is installed.

#ifndef UNFRAG_LIB_TOOL_EMBEDDED_H_
#define UNFRAG_LIB_TOOL_EMBEDDED_H_

#include "absl/strings/string_view.h"

namespace unfrag::tool {

extern const absl::string_view kDoctorPtx;
extern const absl::string_view kPageHtml;
extern const absl::string_view kPageCss;
extern const absl::string_view kPageJs;
extern const absl::string_view kPatternPtx;

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_EMBEDDED_H_
