// The sizes of the simulated devices on which a job is said to have room.

#ifndef UNFRAG_PERF_PEERS_CARDS_H_
#define UNFRAG_PERF_PEERS_CARDS_H_

#include <cstdint>
#include <vector>

namespace unfrag::tool {

// Those of an L40S, an H100 and an H200 that hold `needed_bytes`, smallest first. If none does, one
// of twice that.
inline std::vector<uint64_t> CardsThatHold(uint64_t needed_bytes) {
  std::vector<uint64_t> cards;
  for (const uint64_t gib : {48, 80, 141}) {
    if (gib << 30 >= needed_bytes) cards.push_back(gib << 30);
  }
  if (cards.empty()) cards.push_back(2 * needed_bytes);
  return cards;
}

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_PEERS_CARDS_H_
