#ifndef UNFRAG_LIB_TOOL_REPORT_PAGE_H_
#define UNFRAG_LIB_TOOL_REPORT_PAGE_H_

#include <string>

#include "lib/tool/report/story.h"

namespace unfrag::tool {

// One HTML page that loads nothing else. Its size does not grow with the trace.
std::string RenderPage(const Story& story);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_REPORT_PAGE_H_
