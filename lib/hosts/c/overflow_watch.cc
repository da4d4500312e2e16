#include "lib/hosts/c/overflow_watch.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "unfrag/options.h"

namespace unfrag::internal {
namespace {

// Overflow is rare while it slows less than one part in this many of the job's work.
constexpr uint64_t kRareParts = 10;
// One step allocates a few times what the job holds. So this much is more than one large batch.
constexpr uint64_t kFootprintsOfEvidence = 12;

}  // namespace

const char* OverflowWatch::Observe(const Block& block, const Stats& stats, int device) {
  if (!last_warning_.empty() || (!watching() && !block.overflowed)) return nullptr;
  const uint64_t on_host =
      stats.overflow_live_bytes - std::min(stats.overflow_live_bytes, stats.spilled_live_bytes);
  host_never_empty_ =
      !watching() || (host_never_empty_ && on_host > (block.overflowed ? block.bytes : 0));
  allocated_ += block.bytes;
  slowed_ += on_host > 0 ? block.bytes : 0;
  if (first_warning_.empty()) {
    first_warning_ = absl::StrCat(
        "unfrag: ", FormatSize(block.bytes), " did not fit on device ", device,
        " and overflowed into host memory. Work on it is much slower, which matters little if such "
        "peaks are rare. Another warning follows if they are not.");
    return first_warning_.c_str();
  }

  const uint64_t enough = kFootprintsOfEvidence * std::max(stats.physical_bytes, stats.live_bytes);
  if (allocated_ >= enough && slowed_ < allocated_ / kRareParts) allocated_ = slowed_ = 0;
  if (slowed_ < enough) return nullptr;
  last_warning_ =
      absl::StrCat("unfrag: ",
                   host_never_empty_ ? FormatSize(on_host) + " stays in host memory"
                                     : "most steps overflow into host memory, or some do by far",
                   ". The model does not fit on device ", device,
                   ", and the job will crawl: use a smaller batch or model.");
  return last_warning_.c_str();
}

}  // namespace unfrag::internal
