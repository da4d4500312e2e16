#ifndef UNFRAG_LIB_CORE_POLICY_ITERATIONS_H_
#define UNFRAG_LIB_CORE_POLICY_ITERATIONS_H_

#include <algorithm>
#include <cstdint>

#include "lib/core/base/units.h"
#include "lib/core/policy/tuning.h"

namespace unfrag::internal {

// A hash of the sizes that an iteration has asked for so far, in order. So it names one request of
// an iteration, and the last one names the whole iteration.
enum class SequenceHash : uint64_t {};

struct Iteration {
  SequenceHash hash;
  uint64_t requests;
};

// Cuts a series of requests into iterations, each of which starts with the live bytes at their
// baseline. In a training job an iteration is a step. `live` is always without the request.
class Iterations {
 public:
  enum class Boundary {
    kNone,
    kNextIteration,  // The request starts an iteration, and the one before was whole.
    kNewBaseline,    // It starts one from another level, so that the old hashes mean nothing.
  };

  Iteration so_far() const { return {hash_, limit_ - requests_left_ + 1}; }
  SequenceHash NextHash(Bytes live, Bytes size) const {
    return Extend(live <= baseline_ ? SequenceHash() : hash_, size);
  }

  Boundary Observe(Bytes live, Bytes size) {
    Boundary boundary = Boundary::kNone;
    if (live <= baseline_ || --requests_left_ == 0) [[unlikely]] {
      boundary = live == baseline_ ? Boundary::kNextIteration : Boundary::kNewBaseline;
      // Either the baseline is gone for good, as after loading weights, or iterations are longer.
      if (live > baseline_) limit_ = std::min(2 * limit_, kLongestIteration);
      baseline_ = live;
      requests_left_ = limit_;
      hash_ = SequenceHash();
    }
    hash_ = Extend(hash_, size);
    return boundary;
  }

 private:
  static SequenceHash Extend(SequenceHash hash, Bytes size) {
    constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
    return SequenceHash{(static_cast<uint64_t>(hash) + size / kBlockStep) * kMixer};
  }

  Bytes baseline_ = kMaxBytes;
  SequenceHash hash_{};
  uint64_t limit_ = kFirstIterationLimit;
  uint64_t requests_left_ = limit_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_POLICY_ITERATIONS_H_
