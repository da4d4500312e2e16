#ifndef UNFRAG_LIB_CORE_POLICY_SLACK_POLICY_H_
#define UNFRAG_LIB_CORE_POLICY_SLACK_POLICY_H_

#include <algorithm>

#include "lib/core/policy/tuning.h"
#include "unfrag/options.h"
#include "unfrag/policy.h"

namespace unfrag::internal {

// The default policy: the footprint may exceed the peak live bytes by a fraction, so that a
// workload with varying shapes settles down instead of remapping for ever.
class SlackPolicy final : public Policy {
 public:
  explicit SlackPolicy(const Options& options)
      : slack_(options.slack),
        wait_slack_(std::max(options.slack, options.wait_slack)),
        release_threshold_(options.release_threshold_bytes) {}

  Decision Decide(const Figures& figures) noexcept override {
    const auto peak_plus = [&](double slack, Bytes least_peak = {}) {
      const auto peak = static_cast<double>(figures.peak_live_bytes);
      const double bytes = peak + slack * std::max(peak, static_cast<double>(least_peak.count()));
      return bytes < static_cast<double>(kUnlimited) ? static_cast<uint64_t>(bytes) : kUnlimited;
    };
    const uint64_t target = peak_plus(slack_, kLeastPeakForSlack);
    const uint64_t least_wait_slack = wait_slack_ > 0 ? kLeastWaitSlack.count() : 0;
    const uint64_t wait_above =
        std::max({target, peak_plus(wait_slack_), figures.peak_live_bytes + least_wait_slack});
    return {.remap_above_bytes = std::min(target, release_threshold_),
            .wait_above_bytes = wait_above,
            .release_above_bytes = release_threshold_};
  }

 private:
  double slack_;
  double wait_slack_;
  uint64_t release_threshold_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_POLICY_SLACK_POLICY_H_
