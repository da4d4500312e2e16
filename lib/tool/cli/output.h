// What the commands print: text for people, or one JSON object. docs/tool.md lists the keys.

#ifndef UNFRAG_LIB_TOOL_CLI_OUTPUT_H_
#define UNFRAG_LIB_TOOL_CLI_OUTPUT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "lib/tool/replay/outcome.h"
#include "lib/tool/report/story.h"
#include "lib/tool/stress/stress.h"

namespace unfrag::tool {

std::string ReplayText(const Outcome& outcome);
std::string ReplayJson(const Outcome& outcome);

// Empty if there are none.
std::string CuresText(const std::vector<Cure>& cures);

std::string ReportText(const Story& story);
std::string ReportJson(const Story& story);

// `outcome` is the replay at the smallest capacity, or the one that ended the search.
std::string FitText(const Outcome& outcome);
std::string FitJson(const Outcome& outcome);

struct StressEnding {
  const StressTest& test;
  std::string command;  // That repeats its failure, if it has one.
};
// At least one ending. `seed` is the first.
std::string StressText(const Gpu& gpu, const std::vector<StressEnding>& endings, uint64_t seed);
std::string StressJson(const Gpu& gpu, const std::vector<StressEnding>& endings, uint64_t seed);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_CLI_OUTPUT_H_
