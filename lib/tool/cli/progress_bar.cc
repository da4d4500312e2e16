#include "lib/tool/cli/progress_bar.h"

#include <unistd.h>

#include <utility>

#include "absl/strings/str_format.h"

namespace unfrag::tool {
namespace {

constexpr std::chrono::milliseconds kQuietTime(400);
constexpr std::chrono::milliseconds kRedrawTime(100);
constexpr std::chrono::milliseconds kLogLineTime(5000);
constexpr size_t kRowsPerLook = 256;
constexpr size_t kBarWidth = 30;

}  // namespace

ProgressBar::ProgressBar(InLogs in_logs)
    : on_terminal_(isatty(STDERR_FILENO) != 0),
      shown_(on_terminal_ || in_logs == InLogs::kLines),
      next_draw_(std::chrono::steady_clock::now() + kQuietTime) {}

void ProgressBar::Follow(RunOptions& options, std::string label, size_t rows) {
  if (!shown_) return;
  options.observer = [this, label = std::move(label), rows](const ReplayPosition& at, Allocator&) {
    if (at.last) {
      Erase();
    } else if (at.rows_done % kRowsPerLook == 0) {
      Draw(label, at.rows_done, rows);
    }
  };
}

void ProgressBar::Draw(const std::string& label, size_t done, size_t total) {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_draw_) return;
  next_draw_ = now + (on_terminal_ ? kRedrawTime : kLogLineTime);
  if (!on_terminal_) {
    absl::FPrintF(stderr, "%s: %d%%\n", label, 100 * done / total);
    return;
  }
  drawn_ = true;
  absl::FPrintF(stderr, "\r%s [%-*s] %3d%%\x1B[K", label, static_cast<int>(kBarWidth),
                std::string(kBarWidth * done / total, '#'), 100 * done / total);
}

void ProgressBar::Erase() {
  if (std::exchange(drawn_, false)) absl::FPrintF(stderr, "\r\x1B[K");
}

}  // namespace unfrag::tool
