// The record of two allocators that take turns at the same script.

#ifndef UNFRAG_PERF_BENCH_TURNS_H_
#define UNFRAG_PERF_BENCH_TURNS_H_

#include <string>

#include "lib/core/driver/costs.h"
#include "perf/bench/bench.h"

namespace unfrag::tool {

// One round's cost for each allocation with its free.
struct Turn {
  double nanoseconds = 0;
  double driver_calls = 0;  // A GPU does not count them.
};

// `play` plays `pairs` pairs, and returns the time of each.
template <typename Play>
Turn TakeTurn(const Gpu& gpu, size_t pairs, Play play) {
  const auto calls = [&] { return gpu.simulator() ? gpu.simulator()->Counter("calls") : 0; };
  const uint64_t before = calls();
  const double time = play();
  return {time, static_cast<double>(calls() - before) / static_cast<double>(pairs)};
}

class Turns {
 public:
  Turns(const Gpu& gpu, benchmark::State& state)
      : simulated_(gpu.simulator() != nullptr), state_(state) {}

  void AddOurs(Turn turn) {
    ours_.Add(turn);
    state_.SetIterationTime(turn.nanoseconds * 1e-9);
  }
  void AddTheirs(Turn turn) { theirs_.Add(turn); }

  // Sets the benchmark's counters. `pytorch` is null if unfrag played alone.
  void Report(const Peer* pytorch) {
    ReportSide("unfrag", ours_);
    if (pytorch == nullptr) return;
    ReportSide("rival", theirs_);
    state_.SetLabel("PyTorch " + pytorch->Version());
    state_.counters["speedup"] = theirs_.Time(0) / ours_.Time(0);
    if (!simulated_) return;
    state_.counters["speedup_if_slow_calls"] = theirs_.Time(kSlowCallNs) / ours_.Time(kSlowCallNs);
  }

 private:
  // The dearest call that a warm allocator makes on an H100, on top of the simulator's own time.
  static constexpr double kSlowCallNs = 1000 * internal::cost::kRecordEvent;

  struct Side {
    Samples times;
    Samples calls;

    void Add(Turn turn) {
      times.Add(turn.nanoseconds);
      calls.Add(turn.driver_calls);
    }
    // The median time, if each driver call took `surcharge` longer.
    double Time(double surcharge) { return times.Median() + surcharge * calls.Median(); }
  };

  void ReportSide(const std::string& name, Side& side) {
    state_.counters[name + "_ns"] = side.Time(0);
    if (simulated_) state_.counters[name + "_calls"] = side.calls.Median();
  }

  bool simulated_;
  benchmark::State& state_;
  Side ours_;
  Side theirs_;
};

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_BENCH_TURNS_H_
