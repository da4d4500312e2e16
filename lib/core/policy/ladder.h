#ifndef UNFRAG_LIB_CORE_POLICY_LADDER_H_
#define UNFRAG_LIB_CORE_POLICY_LADDER_H_

#include "lib/core/policy/miss_steps.h"

namespace unfrag::internal {

// The order in which a miss tries its steps, from the cheapest to the dearest.
class Ladder {
 public:
  struct Circumstances {
    bool poll_first = true;
    bool needs_host = false;
    bool may_evict = false;
    bool may_overflow = false;
    bool ran_short = false;  // The job has had to evict or overflow before.
    bool spills = false;     // One more eviction costs it less than a wait on the host.
  };
  enum class Outcome { kOver, kEvict, kOutOfMemory };

  Ladder(MissSteps& miss, Circumstances job) : miss_(miss), job_(job) {}

  Outcome Climb();

 private:
  bool Regrow();
  bool UseReserve();
  bool FitIn(Room room);
  bool GrowOrRemap();
  bool WaitOnStream();
  bool GrowToLimit();
  bool WaitOnHost();
  void WatchContention(const MissFigures& now);

  MissSteps& miss_;
  const Circumstances job_;
  Marks marks_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_POLICY_LADDER_H_
