#ifndef UNFRAG_PERF_REPORT_PAGE_H_
#define UNFRAG_PERF_REPORT_PAGE_H_

#include <string>

#include "perf/report/story.h"

namespace unfrag::perf {

// One HTML page that loads nothing else. Its size does not grow with the trace.
std::string RenderPage(const Story& story);

}  // namespace unfrag::perf

#endif  // UNFRAG_PERF_REPORT_PAGE_H_
