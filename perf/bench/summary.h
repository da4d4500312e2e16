#ifndef UNFRAG_PERF_BENCH_SUMMARY_H_
#define UNFRAG_PERF_BENCH_SUMMARY_H_

#include <benchmark/benchmark.h>

#include <string>
#include <vector>

namespace unfrag::tool {

// Prints a row for each speed case, beside the mode of PyTorch that unfrag leads by less, and a
// line for each other benchmark.
class SummaryReporter final : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context&) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override;
  void Finalize() override;

 private:
  struct SpeedRow {
    std::string name;
    double ours_ns = 0;
    double theirs_ns = 0;  // Zero if unfrag played alone.
    double speedup = 0;
  };

  void AddSpeed(const std::string& name, const Run& run);
  void PrintSpeeds(std::ostream& out) const;

  std::vector<SpeedRow> speeds_;
  std::vector<std::string> others_;
};

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_BENCH_SUMMARY_H_
