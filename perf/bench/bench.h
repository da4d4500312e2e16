// What all the benchmarks share. docs/performance.md gives the method.

#ifndef UNFRAG_PERF_BENCH_BENCH_H_
#define UNFRAG_PERF_BENCH_BENCH_H_

#include <benchmark/benchmark.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/tool/gpu/gpu.h"
#include "perf/peers/plugins.h"
#include "perf/peers/trace_files.h"
#include "unfrag/allocator.h"

namespace unfrag::tool {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = kKiB * kKiB;
inline constexpr uint64_t kGiB = kMiB * kKiB;

struct Bench {
  Gpu& gpu;
  int rounds = 0;
  std::vector<Plugin> rivals;
  std::vector<TraceFile> traces;

  // One iteration is one round, and `body` sets its time. A simulated device becomes the smallest
  // card that holds `needed_bytes`. On a GPU with less free, `body` is skipped, and says so. An
  // exception from it ends the program.
  void Add(const std::string& name, uint64_t needed_bytes, int iterations,
           std::function<void(benchmark::State&)> body) const;
};

// As Gpu::Open. On a simulated device, work ends at once.
std::unique_ptr<Gpu> OpenForBenchmarks(const std::string& device);

void AddSpeedBenchmarks(const Bench& bench);
void AddScaleBenchmarks(const Bench& bench);
void AddGrowthBenchmarks(const Bench& bench);
void AddSlowDriverBenchmarks(const Bench& bench);
void AddKvCacheBenchmarks(const Bench& bench);

// These throw on an error.
[[noreturn]] void Fail(const absl::Status& status);
inline void Require(const absl::Status& status) {
  if (!status.ok()) Fail(status);
}
template <typename T>
T Require(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

// The default stream, and as many others as it takes to make `count`.
std::vector<Gpu::Owned<CUstream_st>> MakeStreams(const Gpu& gpu, size_t count);

// A fresh unfrag allocator behind the same virtual calls as its rivals.
class UnfragPeer final : public Peer {
 public:
  // The streams to attach must outlive it.
  UnfragPeer(const Gpu& gpu, absl::Span<const Gpu::Owned<CUstream_st>> attached,
             const Options& options = {});

  void* Allocate(size_t bytes, CUstream stream) override;
  void Free(void* block, size_t bytes, CUstream stream) override;
  bool RecordUse(void* block, CUstream stream) override;
  std::string Version() const override { return ""; }

  Allocator& allocator() { return *allocator_; }

 private:
  std::unique_ptr<Allocator> allocator_;
};

// Clocks, in nanoseconds. The second stops while its thread is not running, so that other programs
// disturb it less, but it takes a system call to read.
int64_t WallNow();
int64_t ThreadNow();

// Takes turns at two jobs that return nanoseconds, and reports their medians and the ratio.
void CompareSizes(benchmark::State& state, const std::function<double()>& few,
                  const std::function<double()>& many);

// Measurements of one thing.
class Samples {
 public:
  void Add(double value) { values_.push_back(value); }
  double Quantile(double fraction);
  double Median() { return Quantile(0.5); }
  double Most() { return Quantile(1); }

 private:
  std::vector<double> values_;
};

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_BENCH_BENCH_H_
