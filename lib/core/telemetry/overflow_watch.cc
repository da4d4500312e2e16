#include "lib/core/telemetry/overflow_watch.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "unfrag/options.h"

namespace unfrag::internal {
namespace {

constexpr int kStepsPerWindow = 10;
constexpr int kMostStepsOfAWindow = 7;  // Chance seldom gives as many.
// Until a whole step has been seen, the layers of one large batch look like steps. So the evidence
// must cover a fair part of the job so far, or be longer than any model is deep.
constexpr uint64_t kPartsOfTheJob = 4;
constexpr int kMostBadWindows = 16;
// A swing that never comes again, as when a checkpoint is dropped, must not hide the true ones.
constexpr uint64_t kMostAllocationsPerSwingingBlock = 1024;

}  // namespace

const char* OverflowWatch::Observe(const Block& block, const Stats& stats, int device) {
  if (!last_warning_.empty()) return nullptr;
  if (episode_ && StepEnds(stats.live_blocks)) {
    if (const char* warning = JudgeStep(stats, device)) return warning;
  }

  if (block.overflowed && !episode_) {
    episode_ = Episode{.allocations_before = stats.allocations};
    StepEnds(stats.live_blocks);
  }
  if (!episode_) return nullptr;
  Step& step = episode_->step;
  step.overflowed |= block.overflowed;
  step.most_bytes = std::max(step.most_bytes, stats.live_bytes);
  step.least_bytes =
      std::min(step.least_bytes, stats.live_bytes - std::min(stats.live_bytes, block.bytes));
  episode_->window.host_never_empty &=
      stats.overflow_live_bytes > (block.overflowed ? block.bytes : 0);
  if (!first_warning_.empty()) return nullptr;
  first_warning_ = absl::StrCat(
      "unfrag: ", FormatSize(block.bytes), " did not fit on device ", device,
      " and overflowed into host memory. Work on it is much slower, which matters little if such "
      "peaks are rare. Another warning follows if they are not.");
  return first_warning_.c_str();
}

bool OverflowWatch::StepEnds(uint64_t live_blocks) {
  Episode& episode = *episode_;
  if (++episode.step.allocations > swing_ * kMostAllocationsPerSwingingBlock) {
    swing_ /= 4;
    episode.step.allocations = 0;
  }
  // Frees are not seen, so the number is at its lowest just before an allocation.
  const bool ended = episode.steps.Observe(std::max<uint64_t>(live_blocks, 1) - 1, swing_);
  swing_ = std::max(swing_, episode.steps.fall());
  return episode.steps.Observe(live_blocks, swing_) || ended;
}

const char* OverflowWatch::JudgeStep(const Stats& stats, int device) {
  Episode& episode = *episode_;
  Window& window = episode.window;
  const Step step = std::exchange(episode.step, {});
  const uint64_t level = step.least_bytes;
  // Swings on the way up or down a step's one hill are not steps.
  if (std::max(level, window.level) - std::min(level, window.level) > step.most_bytes - level) {
    window = {.level = level};
    return nullptr;
  }
  window.steps_with_overflow += step.overflowed ? 1 : 0;
  if (++window.steps < kStepsPerWindow) return nullptr;

  const Window whole = std::exchange(window, {.level = level});
  if (!whole.host_never_empty && whole.steps_with_overflow < kMostStepsOfAWindow) {
    episode_.reset();
    return nullptr;
  }
  const uint64_t covered = stats.allocations - episode.allocations_before;
  if (++episode.bad_windows < kMostBadWindows &&
      covered < episode.allocations_before / kPartsOfTheJob) {
    return nullptr;
  }
  const std::string sign =
      whole.steps_with_overflow < kMostStepsOfAWindow
          ? absl::StrCat(FormatSize(stats.overflow_live_bytes), " stays in host memory")
          : "most steps overflow into host memory";
  last_warning_ = absl::StrCat("unfrag: ", sign, ". The model does not fit on device ", device,
                               ", and the job will crawl: use a smaller batch or model.");
  episode_.reset();
  return last_warning_.c_str();
}

}  // namespace unfrag::internal
