#include "lib/compaction/homecoming.h"

#include <algorithm>

#include "lib/compaction/donors.h"

namespace unfrag::internal {

std::vector<Homecoming> SendChunksHome(Arena& arena, ChunkTable& table) {
  const Bytes slot = arena.chunk_size();
  const Donors free_chunks({&arena}, table, arena.kind(), /*taker=*/std::nullopt);
  std::vector<Homecoming> moves;
  std::vector<Extent> sources;
  std::vector<Span*> targets;
  arena.ForEachHole([&](Span* hole) {
    const auto& aliases = table.aliases();
    std::for_each(aliases.lower_bound(hole->address), aliases.lower_bound(hole->end()),
                  [&](const auto& entry) {
                    const Chunk& chunk = *entry.second.chunk;
                    const Extent* source = chunk.origin == entry.first && chunk.home
                                               ? free_chunks.ExtentAt(*chunk.home)
                                               : nullptr;
                    if (source == nullptr) return;
                    moves.push_back({Range::At(*chunk.home, slot), Range::At(entry.first, slot)});
                    sources.push_back({&arena, source->span, moves.back().from});
                    targets.push_back(hole);
                  });
  });

  // From the top of each hole down, and before evicting merges any of them away.
  for (size_t i = moves.size(); i-- > 0;) targets[i] = arena.Claim(targets[i], moves[i].to);
  Evict(std::move(sources), table);
  for (size_t i = 0; i < moves.size(); ++i)
    arena.MakeFree(targets[i], table.MoveIn(moves[i].to.begin));
  return moves;
}

}  // namespace unfrag::internal
