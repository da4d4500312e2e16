#ifndef UNFRAG_LIB_COMPACTION_HOMECOMING_H_
#define UNFRAG_LIB_COMPACTION_HOMECOMING_H_

#include <vector>

#include "lib/chunks/chunk_table.h"
#include "lib/space/arena.h"

namespace unfrag::internal {

// One chunk's way back.
struct Homecoming {
  Range from;
  Range to;
};

// Moves the arena's free chunks back to where they were first mapped, where that mapping is still
// there. It takes no driver call. Every hole that a remap leaves has a part-used chunk at each end,
// so without this the holes of many steps would add up.
std::vector<Homecoming> SendChunksHome(Arena& arena, ChunkTable& table);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_COMPACTION_HOMECOMING_H_
