// Files that the build puts into the tool, so that it works wherever it is installed.

#ifndef UNFRAG_PERF_EMBEDDED_H_
#define UNFRAG_PERF_EMBEDDED_H_

#include "absl/strings/string_view.h"

namespace unfrag::perf {

extern const absl::string_view kDemoTrace;
extern const absl::string_view kPageHtml;
extern const absl::string_view kPageCss;
extern const absl::string_view kPageJs;

}  // namespace unfrag::perf

#endif  // UNFRAG_PERF_EMBEDDED_H_
