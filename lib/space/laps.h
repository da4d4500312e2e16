#ifndef UNFRAG_LIB_SPACE_LAPS_H_
#define UNFRAG_LIB_SPACE_LAPS_H_

#include <algorithm>
#include <cstdint>

#include "lib/base/units.h"

namespace unfrag::internal {

// Stands for the sizes that a lap has asked for so far, in order. So it names one point in a lap,
// and the last one names the whole lap.
enum class Cue : uint64_t {};

struct Lap {
  Cue cue;
  uint64_t requests;
};

// Cuts a series of requests into laps, each of which starts with the live bytes at their ebb. In a
// training job a lap is a step. `live` is always without the request.
class Laps {
 public:
  static constexpr uint64_t kLongest = 1 << 17;  // In requests.

  enum class Turn {
    kNone,
    kNextLap,  // The request starts a lap, and the one before was whole.
    kNewEbb,   // It starts one from another level, so that the old cues mean nothing.
  };

  Lap so_far() const { return {cue_, patience_ - requests_left_ + 1}; }
  Cue NextCue(Bytes live, Bytes size) const { return Extend(live <= ebb_ ? Cue() : cue_, size); }

  Turn Observe(Bytes live, Bytes size) {
    Turn turn = Turn::kNone;
    if (live <= ebb_ || --requests_left_ == 0) [[unlikely]] {
      turn = live == ebb_ ? Turn::kNextLap : Turn::kNewEbb;
      // Either the ebb is gone for good, as after loading weights, or laps are longer than that.
      if (live > ebb_) patience_ = std::min(2 * patience_, kLongest);
      ebb_ = live;
      requests_left_ = patience_;
      cue_ = Cue();
    }
    cue_ = Extend(cue_, size);
    return turn;
  }

 private:
  static Cue Extend(Cue cue, Bytes size) {
    constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
    return Cue{(static_cast<uint64_t>(cue) + size / kBlockStep) * kMixer};
  }

  Bytes ebb_ = kMaxBytes;
  Cue cue_{};
  uint64_t patience_ = 256;
  uint64_t requests_left_ = patience_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_SPACE_LAPS_H_
