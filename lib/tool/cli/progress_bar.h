#ifndef UNFRAG_LIB_TOOL_CLI_PROGRESS_BAR_H_
#define UNFRAG_LIB_TOOL_CLI_PROGRESS_BAR_H_

#include <chrono>
#include <cstddef>
#include <string>

#include "lib/tool/replay/run.h"

namespace unfrag::tool {

// Drawn on standard error once a run has proved long.
class ProgressBar {
 public:
  // What to write where standard error is no terminal.
  enum class InLogs { kNothing, kLines };

  explicit ProgressBar(InLogs in_logs = InLogs::kNothing);
  ~ProgressBar() { Erase(); }

  // Makes `options` report a run of `rows` rows to this bar.
  void Follow(RunOptions& options, std::string label, size_t rows);

 private:
  void Draw(const std::string& label, size_t done, size_t total);
  void Erase();

  bool on_terminal_;
  bool shown_;
  bool drawn_ = false;
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_CLI_PROGRESS_BAR_H_
