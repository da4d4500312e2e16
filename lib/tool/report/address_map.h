// Snapshots, cut down to what a picture can show.

#ifndef UNFRAG_LIB_TOOL_REPORT_ADDRESS_MAP_H_
#define UNFRAG_LIB_TOOL_REPORT_ADDRESS_MAP_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "unfrag/telemetry.h"

namespace unfrag::tool {

// The regions that hold one pool's large, overflowed or small blocks, laid end to end without their
// unmapped tails. Offsets count from the start of the lane.
struct Lane {
  struct Piece {
    uint64_t offset = 0;
    uint64_t bytes = 0;
    uint64_t address = 0;
    // Empty where ranges of several states are too small to draw apart.
    std::optional<Snapshot::State> state;
    uint64_t live_bytes = 0;
    uint64_t live_blocks = 0;
    std::string tag;  // Of a lone block.
  };

  std::string name;
  uint64_t bytes = 0;
  uint64_t chunk_bytes = 0;  // Zero for PyTorch's segments.
  std::vector<Piece> pieces;
  std::vector<uint64_t> region_offsets;
  std::vector<uint64_t> moved_chunk_offsets;
};

// Given `other`, a snapshot of the same allocator, it lays out the lanes as they would be for that
// one, and lists the chunks that lie elsewhere in it.
std::vector<Lane> MapAddresses(const Snapshot& snapshot, const Snapshot* other = nullptr);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_REPORT_ADDRESS_MAP_H_
