// An outcome in words, the same on the terminal and on the page.

#ifndef UNFRAG_LIB_TOOL_REPLAY_WORDING_H_
#define UNFRAG_LIB_TOOL_REPLAY_WORDING_H_

#include <string>
#include <vector>

#include "lib/tool/replay/outcome.h"

namespace unfrag::tool {

struct Figure {
  std::string name;
  std::string value;
};
std::vector<Figure> ListFigures(const Outcome& outcome);

// What the allocator added to the requests of the live blocks on the device.
uint64_t RoundingBytes(const Snapshot& snapshot);

const char* FailureTitle(ReplayFailure::Kind kind);

// Whose memory a PyTorch snapshot shows: "PyTorch" or "The job".
std::string RecordedHolder(const Recording& recording);

// The main finding. It claims a saving only where the file can show one.
std::string DescribeVerdict(const Outcome& outcome);
std::string DescribeSetting(const Outcome& outcome);
// Of the replay; empty if it completed.
std::string DescribeFailure(const Outcome& outcome);
// "3 of 60 steps overflow", by how much, and at what modelled cost.
std::string DescribeOverflow(const Recording& recording, const RunResult& result);
// The same with its assumptions, or that nothing overflows. Empty if the option is off.
std::vector<std::string> DescribeOverflow(const Outcome& outcome);
// What the recorded job was refused, and what the replay makes of it.
std::vector<std::string> DescribeRefusals(const Outcome& outcome);
// Why the job may need more than any replay shows; empty if the file gives no cause.
std::string WhyOnlyAFloor(const Recording& recording);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_REPLAY_WORDING_H_
