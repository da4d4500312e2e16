// Allocator calls worked out beforehand, so that a timed loop does nothing else.

#ifndef UNFRAG_PERF_BENCH_SCRIPT_H_
#define UNFRAG_PERF_BENCH_SCRIPT_H_

#include <cstdint>
#include <random>
#include <vector>

#include "absl/types/span.h"
#include "lib/tool/trace/trace.h"
#include "perf/bench/bench.h"

namespace unfrag::tool {

struct Script {
  struct Call {
    uint32_t slot = 0;  // Where the block's address is kept.
    uint16_t stream = 0;
    Trace::Op op = Trace::Op::kAlloc;
    uint64_t bytes = 0;  // Zero in a free: the allocators that are timed do not ask.
  };

  std::vector<Call> opening;
  std::vector<Call> round;  // Leaves the same slots full as it found, so it can be repeated.
  uint32_t slots = 0;
  size_t streams = 1;
  size_t pairs = 0;  // Allocations, and so frees, in a round.
};

// Sizes that are spread evenly on a logarithmic scale.
uint64_t DrawSize(std::mt19937_64& random, uint64_t least, uint64_t most);

// Keeps `live` blocks, and again and again replaces one at random by one of a new size.
Script MakeChurn(uint32_t live, uint64_t least_bytes, uint64_t most_bytes, uint16_t stream = 0);
// 256 live blocks of 512 B to 64 MiB.
inline Script MakeMixedChurn(uint16_t stream = 0) { return MakeChurn(256, 512, 64 * kMiB, stream); }
// A whole trace but for its trims, since the allocator is to stay warm, and then frees of what it
// leaves live.
Script MakeScript(const Trace& trace);

// Runs a script against one allocator. The constructor runs the opening, and the destructor frees
// what is live.
class Player {
 public:
  Player(const Script& script, Peer& peer, absl::Span<const Gpu::Owned<CUstream_st>> streams);
  ~Player();
  Player(const Player&) = delete;
  Player& operator=(const Player&) = delete;

  void Play(absl::Span<const Script::Call> calls);
  void PlayRound() { Play(script_.round); }
  // Plays enough rounds to fill the allocator's cache.
  void WarmUp();
  // Nanoseconds of this thread's time for each allocation with its free.
  double TimeRound();

 private:
  const Script& script_;
  Peer& peer_;
  std::vector<CUstream> streams_;
  std::vector<void*> slots_;
};

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_BENCH_SCRIPT_H_
