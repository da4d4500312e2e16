// The one kernel whose effect the simulator knows, so that a replay can check every byte of tens of
// GiB without reading them one by one. lib/tool/gpu/pattern.ptx is the same kernel for a GPU.
#ifndef UNFRAG_LIB_SIM_API_PATTERN_KERNEL_H_
#define UNFRAG_LIB_SIM_API_PATTERN_KERNEL_H_

#include <cstdint>

namespace unfrag::sim {

// Word i of a pattern is its seed plus i / this. It changes with every 2 MiB, so that a chunk which
// is mapped twice in one block shows.
inline constexpr uint64_t kPatternPageWords = uint64_t{1} << 19;

struct PatternFinding {
  static constexpr uint64_t kNone = UINT64_MAX;

  uint64_t wrong_word = kNone;  // The index of one, if there is any.
  uint64_t checked = 0;         // So that a kernel that never ran cannot pass.
};

// Queues a kernel that writes a pattern over `words` 32-bit words or, given a `finding`, compares
// them with it. Otherwise it is like unfrag_sim_launch.
extern "C" int unfrag_sim_launch_pattern(void* stream, uint64_t address, uint64_t words,
                                         uint32_t seed, PatternFinding* finding);

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_API_PATTERN_KERNEL_H_
