// Figures in words.

#ifndef UNFRAG_LIB_CORE_TELEMETRY_EXPLAIN_H_
#define UNFRAG_LIB_CORE_TELEMETRY_EXPLAIN_H_

#include <cstdint>
#include <string>
#include <vector>

#include "unfrag/options.h"
#include "unfrag/telemetry.h"

namespace unfrag::internal {

struct Situation {
  Options options;
  Stats stats;
  Usage usage;
  std::vector<Block> largest_blocks;
  uint64_t budget_bytes = kUnlimited;  // As it is now.
  bool capturing = false;
  uint64_t unjoined_bytes = 0;  // Free in a capture, but for side streams that used them.
  uint64_t host_chunk_bytes = 0;
  // Of a request that failed.
  enum class Overflow { kBarred, kOff, kSuspended, kAllowed } overflow = Overflow::kBarred;
};

std::string Summarize(const Situation& situation);

// Says where the memory is, and names the one action most likely to make `request_bytes` fit.
std::string ExplainOutOfMemory(const Situation& situation, uint64_t request_bytes);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_TELEMETRY_EXPLAIN_H_
