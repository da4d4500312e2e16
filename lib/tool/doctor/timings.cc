#include "lib/tool/doctor/timings.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <set>

#include "lib/tool/doctor/chunk_life.h"
#include "lib/tool/doctor/kernels.h"

namespace unfrag::tool {
namespace {

using SortedTimes = std::array<double, kTimedCalls>;

struct Step {
  const char* name;
  std::function<void(size_t)> call;
};

SortedTimes TimeEach(const Step& step) {
  SortedTimes times;
  for (size_t i = 0; i < times.size(); ++i) {
    const auto start = std::chrono::steady_clock::now();
    step.call(i);
    times[i] =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::sort(times.begin(), times.end());
  return times;
}

class CallTimer {
 public:
  explicit CallTimer(const Gpu& gpu) : rig_(gpu) {}

  absl::StatusOr<std::vector<CallTiming>> TimeAll() {
    std::set<size_t> sizes;
    for (size_t mib = 2; mib <= 64; mib *= 2) sizes.insert(std::max(mib << 20, rig_.page()));
    for (const size_t bytes : sizes) TimeChunks(bytes);
    Time({{"cuMemGetInfo", [&](size_t) { rig_.FreeBytes(); }}}, 0);
    if (!rig_.status().ok()) return rig_.status();
    return timings_;
  }

 private:
  void TimeChunks(size_t bytes) {
    const CUdeviceptr base = rig_.Reserve(kTimedCalls * bytes);
    std::vector<ChunkLife> chunks;
    chunks.reserve(kTimedCalls);
    for (size_t i = 0; i < kTimedCalls; ++i) {
      chunks.emplace_back(rig_, base + i * bytes, bytes, properties_);
    }
    std::vector<Step> steps;
    steps.reserve(ChunkLife::kCalls.size());
    for (const ChunkLife::Call call : ChunkLife::kCalls) {
      steps.push_back({ChunkLife::kNames[call], [&, call](size_t i) { chunks[i].Make(call); }});
    }
    Time(steps, bytes);
  }

  // Goes through the steps twice: on an idle device, then each beside a running kernel.
  void Time(const std::vector<Step>& steps, size_t bytes) {
    size_t row = timings_.size();
    for (const Step& step : steps) {
      timings_.push_back({step.name, bytes, TimeEach(step)[kTimedCalls / 2]});
    }
    for (const Step& step : steps) {
      if (!spinner_.Start().ok()) rig_.KeepBusy(stream_);
      const SortedTimes times = TimeEach(step);
      spinner_.Stop();
      timings_[row].busy_median_us = times[kTimedCalls / 2];
      timings_[row++].busy_worst_us = times.back();
    }
  }

  Rig rig_;
  CUmemAllocationProp properties_ = AllocatorProperties(rig_.gpu());
  CUstream stream_ = rig_.NewStream();
  Spinner spinner_{rig_, stream_};
  std::vector<CallTiming> timings_;
};

}  // namespace

absl::StatusOr<std::vector<CallTiming>> TimeVmmCalls(const Gpu& gpu) {
  return CallTimer(gpu).TimeAll();
}

}  // namespace unfrag::tool
