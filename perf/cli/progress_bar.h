#ifndef UNFRAG_PERF_CLI_PROGRESS_BAR_H_
#define UNFRAG_PERF_CLI_PROGRESS_BAR_H_

#include <chrono>
#include <cstddef>
#include <string>

#include "perf/replay/run.h"

namespace unfrag::perf {

// Drawn on standard error if that is a terminal, once a run has proved long.
class ProgressBar {
 public:
  ProgressBar();
  ~ProgressBar() { Erase(); }

  // Makes `options` report a run of `rows` rows to this bar.
  void Follow(RunOptions& options, std::string label, size_t rows);

 private:
  void Draw(const std::string& label, size_t done, size_t total);
  void Erase();

  bool on_terminal_;
  bool drawn_ = false;
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace unfrag::perf

#endif  // UNFRAG_PERF_CLI_PROGRESS_BAR_H_
