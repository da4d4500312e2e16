#ifndef UNFRAG_LIB_POLICY_SLACK_POLICY_H_
#define UNFRAG_LIB_POLICY_SLACK_POLICY_H_

#include <algorithm>

#include "lib/policy/tuning.h"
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
    const auto peak_plus = [&](double slack) {
      const double bytes = static_cast<double>(figures.peak_live_bytes) * (1 + slack);
      return bytes < static_cast<double>(kUnlimited) ? static_cast<uint64_t>(bytes) : kUnlimited;
    };
    const uint64_t target = peak_plus(WidenedSlack(figures));
    const uint64_t least_wait_slack = wait_slack_ > 0 ? kLeastWaitSlack.count() : 0;
    const uint64_t wait_above =
        std::max({target, peak_plus(wait_slack_), figures.peak_live_bytes + least_wait_slack});
    // Blocked memory is no sign of fragmentation, and remapping around it would cause some.
    const uint64_t remap_above = target + std::min(figures.blocked_bytes, wait_above - target);
    return {.remap_above_bytes = std::min(remap_above, release_threshold_),
            .wait_above_bytes = wait_above,
            .release_above_bytes = release_threshold_};
  }

 private:
  // Grows without bound for as long as remaps cost driver calls. So a repeating workload must
  // either go quiet or fill the device.
  double WidenedSlack(const Figures& figures) const {
    if (slack_ <= kFirmSlack || figures.churn_bytes <= figures.peak_live_bytes) return slack_;
    return slack_ * static_cast<double>(figures.churn_bytes) /
           static_cast<double>(std::max<uint64_t>(figures.peak_live_bytes, 1));
  }

  double slack_;
  double wait_slack_;
  uint64_t release_threshold_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_POLICY_SLACK_POLICY_H_
